package vm_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

const mib = 1 << 20

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testContext returns a context whose deadline only a hang can reach.
func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// entry is one member of a tar archive.
type entry struct {
	tar.Header
	content string
}

func file(name string, mode int64, content string) entry {
	return entry{tar.Header{Name: name, Mode: mode}, content}
}

func folder(name string, mode int64, owner int) entry {
	return entry{Header: tar.Header{Name: name + "/", Mode: mode, Uid: owner, Gid: owner}}
}

func symlink(name, target string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target, Mode: 0o777}}
}

func archive(t testing.TB, entries ...entry) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		e.Size = int64(len(e.content))
		must(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.content)
		must(t, err)
	}
	must(t, w.Close())
	return buf.Bytes()
}

// busybox returns the entries of the test image.
func busybox(t testing.TB) []entry {
	t.Helper()
	var entries []entry
	for r := tar.NewReader(bytes.NewReader(vmtest.BusyboxTar(t))); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		must(t, err)
		content, err := io.ReadAll(r)
		must(t, err)
		entries = append(entries, entry{*header, string(content)})
	}
}

// busyboxProgram acts as the command whose name it is given.
func busyboxProgram(t testing.TB) string {
	t.Helper()
	for _, e := range busybox(t) {
		if e.Name == "bin/busybox" {
			return e.content
		}
	}
	t.Fatal("the test image has no bin/busybox")
	return ""
}

func rootDisk(t testing.TB, entries ...entry) string {
	t.Helper()
	disk, err := os.Create(filepath.Join(t.TempDir(), "root.ext4"))
	must(t, err)
	must(t, tar2ext4.Convert(bytes.NewReader(archive(t, entries...)), disk))
	must(t, errors.Join(disk.Chmod(0o644), disk.Close()))
	return disk.Name()
}

func given(path, content string) vm.InitialFile {
	return vm.InitialFile{Path: path, Open: func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(content)), nil
	}}
}

func givenFolder(t testing.TB, path string, entries ...entry) vm.InitialFile {
	mark := entry{Header: tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"REKINDLE.folder": "1"}}}
	f := given(path, string(archive(t, append([]entry{mark}, entries...)...)))
	f.Blob = true
	return f
}

// tryBoot starts a real VM, which is a small busybox unless config says otherwise.
func tryBoot(t testing.TB, config vm.Config) (*vm.VM, error) {
	t.Helper()
	if config.RootDisk == "" {
		config.RootDisk = vmtest.RootDisk(t)
	}
	config.VCPUs = 1
	config.Memory = cmp.Or(config.Memory, 64*mib)
	config.Disk = cmp.Or(config.Disk, 256*mib)
	box, err := vm.Start(testContext(t), vmtest.Driver(t), config)
	if err == nil {
		t.Cleanup(func() { must(t, box.Close()) })
	}
	return box, err
}

func boot(t testing.TB, config vm.Config) *vm.VM {
	t.Helper()
	box, err := tryBoot(t, config)
	must(t, err)
	return box
}

func script(text string) vm.Command {
	return vm.Command{Entrypoint: []string{"sh", "-c"}, Args: []string{text}}
}

// outcome is all that a command left.
type outcome struct {
	vm.Exit
	stdout, stderr string
}

func run(t testing.TB, box *vm.VM, cmd vm.Command) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	process, err := box.Run(testContext(t), cmd)
	must(t, err)
	exit, err := process.Wait(testContext(t))
	must(t, err)
	return outcome{exit, stdout.String(), stderr.String()}
}

// prints checks that a command succeeds, with this output but for the last newline.
func prints(t testing.TB, box *vm.VM, cmd vm.Command, want string) {
	t.Helper()
	got := run(t, box, cmd)
	if got.Code != 0 || strings.TrimSuffix(got.stdout, "\n") != want {
		t.Errorf("%q: exit %+v, stdout %q, stderr %q; want stdout %q", cmd.Args, got.Exit, got.stdout, got.stderr, want)
	}
}

// check is a script and what it prints.
type check struct{ name, script, want string }

func runChecks(t *testing.T, box *vm.VM, checks []check) {
	t.Helper()
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) { prints(t, box, script("set -e; "+c.script), c.want) })
	}
}

// firstWrite is a writer that tells when it has been written to.
type firstWrite chan struct{}

func (w firstWrite) Write(p []byte) (int, error) {
	select {
	case w <- struct{}{}:
	default:
	}
	return len(p), nil
}

// started runs a command up to its first output.
func started(t testing.TB, box *vm.VM, cmd vm.Command) *vm.Process {
	t.Helper()
	ready := make(firstWrite, 1)
	cmd.Stdout = ready
	process, err := box.Run(testContext(t), cmd)
	must(t, err)
	select {
	case <-ready:
	case <-testContext(t).Done():
		t.Fatal("the command printed nothing")
	}
	return process
}

func wantSetupError(t testing.TB, err error, code int, text string) {
	t.Helper()
	setup, ok := errors.AsType[*vm.SetupError](err)
	if !ok || setup.ExitCode != code || !strings.Contains(setup.Message, text) {
		t.Errorf("got %#v (%v), want a SetupError with code %d and %q", err, err, code, text)
	}
}
