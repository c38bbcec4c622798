package checkpoint_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

func TestSaveRefusesBadChanges(t *testing.T) {
	filler := regular("/0", storetest.Noise(1, 1<<20)) // so that there is something to clean up
	withBlock := func(b tree.Block) item {
		return item{Entry: tree.Entry{Path: "/x", Kind: tree.File, Size: 10}, blocks: []tree.Block{b}}
	}
	for want, items := range map[string][]item{
		"never sent":                      {withBlock(tree.Block{Size: 10, Sum: tree.Sum{1}})},
		"does not match":                  {withBlock(tree.Block{Data: []byte("x"), Sum: tree.Sum{1}})},
		`"/none/x": it is not in a`:       {regular("/none/x", nil)},
		`"/d/f/x": it is not in a`:        {regular("/d/f/x", nil)},
		`"/d/x": it is not in a`:          {link(tree.Symlink, "/d", "/etc"), regular("/d/x", nil)},
		`"/d", which is not an earlier`:   {link(tree.HardLink, "/x", "/d")},
		`"/x", which is not an earlier`:   {link(tree.HardLink, "/x", "/x")},
		`"/d/f", which is not an earlier`: {gone("/d")},
		"quota of 2097152 bytes":          {regular("/x", storetest.Noise(2, 1<<20))},
	} {
		store := newSpy()
		w, err := checkpoint.NewWriter(t.Context(), store, scope, "a", "", 2<<20)
		must(t, err)
		commit(t, w, dir("/d"), regular("/d/f", []byte("f")), link(tree.HardLink, "/link", "/d/f"))
		before := storetest.Names(t, store, "")
		_, err = w.Save(t.Context(), stream(t, append([]item{filler}, items...)...))
		expectError(t, err, want)
		expectObjects(t, store, before)
		expectFile(t, open(t, store, commit(t, w, dir("/next"))), "/link", []byte("f"))
	}
}

func TestEndlessStreamIsRefused(t *testing.T) {
	r, w := io.Pipe()
	go func() {
		enc := tree.NewEncoder(w, tree.Header{})
		xattrs := []tree.Xattr{{Name: "user.x", Value: strings.Repeat("x", 100<<10)}}
		for i, err := 0, error(nil); err == nil; i++ {
			err = enc.Entry(&tree.Entry{Path: fmt.Sprintf("/%09d", i), Kind: tree.File, Xattrs: xattrs})
		}
	}()
	_, err := newWriter(t, newSpy(), "a", "").Save(t.Context(), r)
	must(t, r.Close())
	if !errors.Is(err, checkpoint.ErrTooLarge) {
		t.Fatalf("Save = %v, want ErrTooLarge", err)
	}
}

func TestChangesOnAnUncommittedBaseAreRefused(t *testing.T) {
	w := newWriter(t, newSpy(), "a", "")
	var changes bytes.Buffer
	must(t, tree.NewEncoder(&changes, tree.Header{Seq: 2, Base: 1}).Close())
	_, err := w.Save(t.Context(), &changes)
	expectError(t, err, "never committed")
}

func TestFullStoreKeepsTheLastCheckpoint(t *testing.T) {
	store := &memstore.Store{MaxBytes: 2 << 20}
	w := newWriter(t, store, "a", "")
	ref := commit(t, w, regular("/a", []byte("a")))
	before := storetest.Names(t, store, "")
	if _, err := w.Save(t.Context(), stream(t, regular("/a", storetest.Noise(1, 8<<20)))); !errors.Is(err, checkpoint.ErrFull) {
		t.Fatalf("Save = %v, want ErrFull", err)
	}
	expectObjects(t, store, before)
	expectFile(t, open(t, store, ref), "/a", []byte("a"))
}

func TestCancelledSaveCleansUp(t *testing.T) {
	store := newSpy()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	store.before = func(op, _ string) error {
		if op == "stored" {
			cancel()
		}
		return nil
	}
	if _, err := newWriter(t, store, "a", "").Save(ctx, stream(t, regular("/a", storetest.Noise(1, 8<<20)))); !errors.Is(err, context.Canceled) {
		t.Fatalf("Save = %v", err)
	}
	expectObjects(t, store, nil)
}

func TestDrafts(t *testing.T) {
	store := newSpy()
	w := newWriter(t, store, "a", "")
	commit(t, w, regular("/a", []byte("1")))
	count := len(storetest.Names(t, store, ""))
	stale, draft := save(t, w, stream(t, dir("/b"))), save(t, w, stream(t, regular("/a", []byte("2"))))

	store.before = func(string, string) error { return errors.New("outage") }
	expectError(t, draft.Committed(t.Context()), "outage")
	store.before = func(op, _ string) error {
		if op == "put" {
			return nil
		}
		return errors.New("outage")
	}
	_, err := w.Save(t.Context(), stream(t, dir("/c")))
	expectError(t, err, "clean up: outage")
	store.before = nil
	expectError(t, draft.Discard(t.Context()), "was committed")
	expectError(t, stale.Committed(t.Context()), "another was committed")
	must(t, stale.Discard(t.Context()))

	if names := storetest.Names(t, store, ""); len(names) != count {
		t.Errorf("the deletes that failed were not made up for: %q", names)
	}
	if again := save(t, w, stream(t, regular("/a", []byte("2")), gone("/never"))); again.Changed || again.Ref != draft.Ref {
		t.Errorf("the same files again gave %+v", again)
	}
}

func TestNewWriterChecksItsNames(t *testing.T) {
	store := newSpy()
	ref := commit(t, newWriter(t, store, "a", ""), dir("/a"))
	_, err := checkpoint.NewWriter(t.Context(), store, checkpoint.Scope{ID: scope.ID, Incarnation: "second"}, "a", ref, 0)
	expectError(t, err, "another task")
	_, err = checkpoint.NewWriter(t.Context(), store, scope, "a.b", "", 0)
	expectError(t, err, "invalid name")
}

func compress(t *testing.T, data []byte) []byte {
	enc, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	must(t, err)
	return enc.EncodeAll(data, nil)
}

func TestNewerFormatIsRefused(t *testing.T) {
	store := newSpy()
	must(t, store.Put(t.Context(), "t.task.first.a.NEWERAAAAAAA-1", compress(t, []byte(`{"version": 2, "files": "elsewhere"}`))))
	_, err := checkpoint.Open(t.Context(), store, "t.task.first.a.NEWERAAAAAAA-1")
	expectError(t, err, "format version 2")
}

func TestDamageIsDetected(t *testing.T) {
	store := newSpy()
	ref := commit(t, newWriter(t, store, "a", ""), regular("/a", []byte("precious")))
	for _, name := range storetest.Names(t, store, "") {
		good, err := store.Get(t.Context(), name)
		must(t, err)
		flipped := bytes.Clone(good)
		flipped[len(flipped)/2] ^= 1
		for _, bad := range [][]byte{nil, flipped, compress(t, []byte("imposter")), compress(t, make([]byte, 2<<20))} {
			must(t, store.Put(t.Context(), name, bad))
			w, err := checkpoint.NewWriter(t.Context(), store, scope, "b", ref, 0)
			if err == nil {
				err = w.Restore(t.Context(), io.Discard)
			}
			expectError(t, err, name+" is corrupt")
		}
		must(t, store.Put(t.Context(), name, good))
	}
}

// FuzzSave checks that whatever Save accepts can be read back, and that what it refuses leaves nothing.
func FuzzSave(f *testing.F) {
	parent := []item{dir("/d"), regular("/d/f", []byte("f")), link(tree.HardLink, "/h", "/d/f"), link(tree.Symlink, "/s", "d")}
	f.Add(stream(f, parent...).Bytes())
	f.Add(stream(f, gone("/d"), regular("/h", []byte("h"))).Bytes())
	f.Fuzz(func(t *testing.T, changes []byte) {
		store := newSpy()
		w := newWriter(t, store, "a", "")
		commit(t, w, parent...)
		before := storetest.Names(t, store, "")
		draft, err := w.Save(t.Context(), bytes.NewReader(changes))
		if err != nil {
			expectObjects(t, store, before)
			return
		}
		must(t, draft.Committed(t.Context()))
		must(t, newWriter(t, store, "b", draft.Ref).Restore(t.Context(), io.Discard))
		_, err = open(t, store, draft.Ref).ReadDir("/")
		must(t, err)
	})
}
