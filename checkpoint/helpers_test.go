package checkpoint_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var scope = checkpoint.Scope{ID: "task", Incarnation: "first"}

// scaled picks the size of a test: the promised one only on request.
func scaled(small, full int) int {
	if os.Getenv("REKINDLE_TEST_LARGE") != "" {
		return full
	}
	return small
}

// spyStore counts what is put, and lets a test step in before each call.
type spyStore struct {
	checkpoint.Store
	written atomic.Int64
	before  func(op, name string) error
}

func newSpy() *spyStore { return &spyStore{Store: &memstore.Store{}} }

func (s *spyStore) call(op, name string) error {
	if s.before == nil {
		return nil
	}
	return s.before(op, name)
}

func (s *spyStore) Put(ctx context.Context, name string, data []byte) error {
	if err := s.call("put", name); err != nil {
		return err
	}
	s.written.Add(int64(len(data)))
	if err := s.Store.Put(ctx, name, data); err != nil {
		return err
	}
	return s.call("stored", name)
}

func (s *spyStore) Delete(ctx context.Context, name string) error {
	if err := s.call("delete", name); err != nil {
		return err
	}
	return s.Store.Delete(ctx, name)
}

// item is an entry with its blocks, as a simulated guest sends it.
type item struct {
	tree.Entry
	blocks []tree.Block
}

func dir(path string) item { return item{Entry: tree.Entry{Path: path, Kind: tree.Dir, Mode: 0o755}} }

func gone(path string) item { return item{Entry: tree.Entry{Path: path, Kind: tree.Gone}} }

func link(kind tree.Kind, path, target string) item {
	return item{Entry: tree.Entry{Path: path, Kind: kind, Target: target}}
}

func regular(path string, data []byte) item {
	it := item{Entry: tree.Entry{Path: path, Kind: tree.File, Mode: 0o644, Size: int64(len(data))}}
	for part := range slices.Chunk(data, tree.BlockSize) {
		it.blocks = append(it.blocks, tree.Block{Offset: int64(len(it.blocks)) * tree.BlockSize, Data: part})
	}
	return it
}

func stream(t testing.TB, items ...item) *bytes.Buffer {
	t.Helper()
	var buf bytes.Buffer
	enc := tree.NewEncoder(&buf, tree.Header{})
	for _, it := range items {
		must(t, enc.Entry(&it.Entry))
		for _, b := range it.blocks {
			must(t, enc.Block(b))
		}
	}
	must(t, enc.Close())
	return &buf
}

func newWriter(t testing.TB, store checkpoint.Store, token string, parent checkpoint.Ref) *checkpoint.Writer {
	t.Helper()
	w, err := checkpoint.NewWriter(t.Context(), store, scope, token, parent, 0)
	must(t, err)
	return w
}

func save(t testing.TB, w *checkpoint.Writer, changes io.Reader) *checkpoint.Draft {
	t.Helper()
	draft, err := w.Save(t.Context(), changes)
	must(t, err)
	return draft
}

func commit(t testing.TB, w *checkpoint.Writer, items ...item) checkpoint.Ref {
	t.Helper()
	draft := save(t, w, stream(t, items...))
	must(t, draft.Committed(t.Context()))
	return draft.Ref
}

func open(t testing.TB, store checkpoint.Store, ref checkpoint.Ref) *checkpoint.View {
	t.Helper()
	view, err := checkpoint.Open(t.Context(), store, ref)
	must(t, err)
	return view
}

func expectFile(t testing.TB, view *checkpoint.View, path string, want []byte) {
	t.Helper()
	r, err := view.Open(t.Context(), path)
	must(t, err)
	got, err := io.ReadAll(r)
	must(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("%s holds %.20q (%d bytes), want %.20q (%d bytes)", path, got, len(got), want, len(want))
	}
}

func sweep(t testing.TB, store checkpoint.Store, token string, refs ...checkpoint.Ref) {
	t.Helper()
	must(t, checkpoint.Sweep(t.Context(), store, scope, func(context.Context) (map[string]checkpoint.Live, error) {
		return map[string]checkpoint.Live{"task": {Token: token, Checkpoints: refs}}, nil
	}))
}

func expectObjects(t testing.TB, store checkpoint.Store, want []string) {
	t.Helper()
	if got := storetest.Names(t, store, ""); !slices.Equal(got, want) {
		t.Fatalf("the store holds %q, want %q", got, want)
	}
}

func expectError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
