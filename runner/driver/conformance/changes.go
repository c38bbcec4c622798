package conformance

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// changes tries what the saving of a running sandbox rests on.
func (s *suite) changes(t *testing.T) {
	const look = 10 * time.Millisecond
	g := s.boot(t, vm.Config{VCPUs: 1, Memory: 32 * mib, Disk: 64 * mib})
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	save := func(pause time.Duration) (files map[string]string, consistent bool) {
		var stream bytes.Buffer
		scanned, err := g.LiveChanges(ctx, &stream, pause)
		must(t, errors.Join(err, g.AckChanges(ctx)))
		return readChanges(t, &stream), scanned.Consistent
	}
	settle := func() {
		eventually(t, "the disk is seen to be idle", func() bool {
			save(0)
			brief, cancel := context.WithTimeout(ctx, 20*look)
			defer cancel()
			return errors.Is(g.AwaitChanges(brief, look), context.DeadlineExceeded)
		})
	}

	// devmem stores through a mapping, and makes no call that writes.
	g.output(t, "printf abcd >mapped; ln -s /workspace/mapped /dev/mem")
	settle()
	noticed := make(chan error)
	go func() { noticed <- g.AwaitChanges(ctx, look) }()
	g.output(t, "devmem 0 8 0x41")
	must(t, <-noticed)
	if files, _ := save(0); files["/workspace/mapped"] != "Abcd" {
		t.Errorf("after a store through a mapping, the changes are %q", files)
	}

	// An upload that is under way holds up no scan, and is in none.
	body, feed := io.Pipe()
	uploaded := make(chan error)
	go func() { uploaded <- g.PutFile(ctx, "/workspace/upload", nil, body) }()
	_, err := feed.Write(bytes.Repeat([]byte("x"), 256<<10))
	must(t, err)
	eventually(t, "the upload has begun", func() bool { return strings.Contains(g.output(t, "ls -a"), ".rekindle") })
	files, _ := save(0)
	if delete(files, "/workspace/mapped"); len(files) > 0 {
		t.Errorf("%d files were saved during an upload", len(files))
	}
	must(t, errors.Join(feed.Close(), <-uploaded))
	must(t, g.AwaitChanges(ctx, look))
	if files, _ = save(0); len(files["/workspace/upload"]) != 256<<10 {
		t.Errorf("%d bytes of the upload were saved", len(files["/workspace/upload"]))
	}

	// At any one moment, z is as long as a or a byte shorter. A scan reads a first.
	script := "while [ ! -e /dev/stop ]; do printf . >>a; printf . >>z; done"
	writer, err := g.Run(ctx, vm.Command{Args: []string{"sh", "-c", script}})
	must(t, err)
	for range 3 {
		var consistent bool
		eventually(t, "both files have changed", func() bool {
			files, consistent = save(waitTimeout)
			return files["/workspace/a"] != "" && files["/workspace/z"] != ""
		})
		if ahead := len(files["/workspace/a"]) - len(files["/workspace/z"]); !consistent || ahead < 0 || ahead > 1 {
			t.Errorf("with writes held back, a is %d bytes ahead of z; consistent: %v", ahead, consistent)
		}
	}
	eventually(t, "a scan outlasts its pause, and says so", func() bool {
		_, consistent := save(time.Nanosecond)
		return !consistent
	})
	g.output(t, "touch /dev/stop")
	_, err = writer.Wait(ctx)
	must(t, err)
	settle()
}

// restoredFiles starts a machine with the files of another.
func (s *suite) restoredFiles(t *testing.T) {
	config := vm.Config{VCPUs: 1, Memory: 32 * mib, Disk: 64 * mib}
	first := s.boot(t, config)
	first.output(t, "echo kept >file; rm /bin/vi")
	var stream bytes.Buffer
	must(t, errors.Join(first.Changes(t.Context(), &stream), first.Close()))

	config.Restore = func(_ context.Context, w io.Writer) error {
		_, err := w.Write(stream.Bytes())
		return err
	}
	s.boot(t, config).expect(t, "[ ! -e /bin/vi ]; cat file", "kept")
}

// readChanges returns the regular files in a stream, with the data that it has for them.
func readChanges(t *testing.T, stream io.Reader) map[string]string {
	dec, err := tree.NewDecoder(stream)
	must(t, err)
	files := map[string]string{}
	for entry, err := range dec.Entries() {
		if must(t, err); entry.Kind != tree.File {
			continue
		}
		var data strings.Builder
		for block, err := range dec.Blocks() {
			must(t, err)
			data.Write(block.Data)
		}
		files[entry.Path] = data.String()
	}
	return files
}
