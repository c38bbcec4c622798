package checkpoint_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/treetest"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

// TestRandomHistories edits a real folder and checkpoints it, through lost
// replies, refusals, failing stores and crashes. Each crash must bring back the
// last commit exactly, and a sweep must leave only what that needs.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(scaled(3, 40)) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			h := &history{T: t, rand: rand.New(rand.NewPCG(seed, 0)), store: newSpy(), want: treetest.Listing{}}
			h.crash()
			for range 60 {
				treetest.Edit(t, h.rand, h.root, h.rand.IntN(12))
				h.step()
			}
			h.crash()
			sweep(t, h.store, "")
			expectObjects(t, h.store, nil)
		})
	}
}

type history struct {
	*testing.T
	rand  *rand.Rand
	store *spyStore

	ref  checkpoint.Ref   // what the ledger holds
	want treetest.Listing // the files at that commit

	attempt int
	root    string
	guest   *tree.Tree
	writer  *checkpoint.Writer
}

func (h *history) step() {
	var changes bytes.Buffer
	must(h, h.guest.Scan(&changes))
	switch h.rand.IntN(12) {
	case 0: // the scan never reaches the host
	case 1:
		h.failSave(&changes)
	case 2: // the ledger refuses
		before := storetest.Names(h, h.store, "")
		must(h, save(h, h.writer, &changes).Discard(h.Context()))
		expectObjects(h, h.store, before)
	case 3: // the runner dies before the ledger has it
		save(h, h.writer, &changes)
		h.crash()
	case 4: // or just after
		h.record(save(h, h.writer, &changes))
		h.crash()
	case 5, 6, 7: // the guest does not hear of the commit
		must(h, h.record(save(h, h.writer, &changes)).Committed(h.Context()))
	default:
		must(h, h.record(save(h, h.writer, &changes)).Committed(h.Context()))
		h.guest.AckScan()
		sweep(h, h.store, h.token(), h.ref)
	}
}

func (h *history) token() string { return fmt.Sprint("claim", h.attempt) }

func (h *history) record(draft *checkpoint.Draft) *checkpoint.Draft {
	now := treetest.List(h, h.root)
	if same := maps.Equal(now, h.want); draft.Changed == same || draft.Changed == (draft.Ref == h.ref) {
		h.Fatalf("Changed = %v and Ref went from %q to %q, but are the files the same? %v", draft.Changed, h.ref, draft.Ref, same)
	}
	h.ref, h.want = draft.Ref, now
	return draft
}

// failSave loses the store's answer to a write that did succeed.
func (h *history) failSave(changes io.Reader) {
	before, lost := storetest.Names(h, h.store, ""), errors.New("no answer")
	h.store.before = func(op, _ string) error {
		if op == "stored" {
			return lost
		}
		return nil
	}
	draft, err := h.writer.Save(h.Context(), changes)
	h.store.before = nil
	if !errors.Is(err, lost) && (err != nil || draft.Changed) {
		h.Fatalf("Save = %v, %v", draft, err)
	}
	expectObjects(h, h.store, before)
}

// crash starts the next attempt from what the ledger holds.
func (h *history) crash() {
	h.attempt++
	sweep(h, h.store, h.token(), h.ref)
	reads := &readLog{Store: h.store, names: map[string]bool{}}
	h.root, h.guest = restore(h, newWriter(h, reads, h.token(), h.ref))
	h.want.Expect(h, h.root)
	expectObjects(h, h.store, slices.Sorted(maps.Keys(reads.names))) // all that is left was needed

	h.writer = newWriter(h, h.store, h.token(), h.ref)
	var changes bytes.Buffer
	must(h, h.guest.Scan(&changes))
	if changes.Len() > 16 || save(h, h.writer, &changes).Changed {
		h.Fatal("the first scan after a restore holds changes")
	}
}

func restore(t testing.TB, w *checkpoint.Writer) (root string, guest *tree.Tree) {
	t.Helper()
	root = t.TempDir()
	guest = tree.New(root, tree.Options{})
	must(t, pipe(func(out io.Writer) error { return w.Restore(t.Context(), out) }, guest.Restore))
	return root, guest
}

func pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() { w.CloseWithError(write(w)) })
	return errors.Join(read(r), r.Close())
}

type readLog struct {
	checkpoint.Store
	mu    sync.Mutex
	names map[string]bool
}

func (l *readLog) Get(ctx context.Context, name string) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.names[name] = true
	return l.Store.Get(ctx, name)
}
