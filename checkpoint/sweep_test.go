package checkpoint_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
)

func TestSweepKeepsFinalFilesAndOtherScopes(t *testing.T) {
	store, other := newSpy(), checkpoint.Scope{ID: scope.ID, Incarnation: "second"}
	w := newWriter(t, store, "a", "")
	last := commit(t, w, regular("/a", []byte("a")))
	final := save(t, w, stream(t, regular("/b", []byte("b")))).Ref
	neighbour, err := checkpoint.NewWriter(t.Context(), store, other, "a", "", 0)
	must(t, err)
	commit(t, neighbour, regular("/c", []byte("c")))
	needed := storetest.Names(t, store, "")
	save(t, w, stream(t, regular("/lost", []byte("lost"))))

	sweep(t, store, "", last, final, "")
	expectObjects(t, store, needed)
	sweep(t, store, "")
	counts, err := checkpoint.Scopes(t.Context(), store)
	must(t, err)
	if want := map[checkpoint.Scope]int{other: 4}; !maps.Equal(counts, want) {
		t.Errorf("Scopes = %v, want %v", counts, want)
	}
}

func TestSweepBesideANewClaim(t *testing.T) {
	store := newSpy()
	ref := commit(t, newWriter(t, store, "a", ""), regular("/a", []byte("a")))
	calls := 0
	must(t, checkpoint.Sweep(t.Context(), store, scope, func(context.Context) (map[string]checkpoint.Live, error) {
		answer := ref
		if calls++; calls == 1 { // the answer is out of date as soon as it is given
			ref = commit(t, newWriter(t, store, "b", ref), regular("/b", []byte("b")))
		}
		return map[string]checkpoint.Live{"task": {Checkpoints: []checkpoint.Ref{answer}}}, nil
	}))
	expectFile(t, open(t, store, ref), "/a", []byte("a"))
	expectFile(t, open(t, store, ref), "/b", []byte("b"))
}

func TestSweepDeletesNothingWhenInDoubt(t *testing.T) {
	store := newSpy()
	commit(t, newWriter(t, store, "a", ""), regular("/a", []byte("a")))
	before := storetest.Names(t, store, "")
	for _, ledgerErr := range []error{errors.New("outage"), nil} {
		if err := checkpoint.Sweep(t.Context(), store, scope, func(context.Context) (map[string]checkpoint.Live, error) {
			return map[string]checkpoint.Live{"task": {Checkpoints: []checkpoint.Ref{"t.task.first.a.MISSINGAAAAA-1"}}}, ledgerErr
		}); err == nil {
			t.Error("Sweep succeeded")
		}
		expectObjects(t, store, before)
	}
}

func TestSweepsLeaveOtherProgramsKeys(t *testing.T) {
	store := newSpy()
	for _, name := range []string{
		"t.backup.2024.tar.gz", "t.task.first.tar.gz", "p.backup.0.gz", "p.ann.0000000000000000001.7",
		"b.ann.index.head.html", "b.ann." + strings.Repeat("a", 64) + ".used.0",
	} {
		must(t, store.Put(t.Context(), name, []byte("precious")))
	}
	foreign := storetest.Names(t, store, "")
	commit(t, newWriter(t, store, "a", ""), regular("/a", []byte("a")))
	_, _, err := checkpoint.PutBlob(t.Context(), store, "ann", strings.NewReader("unused"), 0)
	must(t, err)

	scopes, err := checkpoint.Scopes(t.Context(), store)
	must(t, err)
	if len(scopes) != 1 {
		t.Errorf("Scopes = %v, want only %v", scopes, scope)
	}
	sweep(t, store, "")
	must(t, checkpoint.SweepBlobs(t.Context(), store, 0, func(context.Context, string, string) (bool, error) { return false, nil }))
	expectObjects(t, store, foreign)
}
