package checkpoint_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
)

func TestABorrowerStoresOnlyWhatIsItsOwnAndDeletesNothingElse(t *testing.T) {
	store, lender := newSpy(), checkpoint.Scope{ID: "lender", Incarnation: "first"}
	data := make([]byte, 3<<20)
	_, err := rand.NewChaCha8([32]byte{}).Read(data)
	must(t, err)
	source, err := checkpoint.NewWriter(t.Context(), store, lender, "a", "", 0)
	must(t, err)
	final := commit(t, source, regular("/large", data), regular("/small", []byte("text")))
	lent := storetest.Names(t, store, "")
	if got := open(t, store, final).Lenders("/small"); got != nil {
		t.Errorf("a small file is lent by %v", got)
	}
	lenders := open(t, store, final).Lenders("/")
	if !slices.Equal(lenders, []checkpoint.Scope{lender}) {
		t.Fatalf("the lenders are %v", lenders)
	}

	cost := func(held []checkpoint.Scope, content []byte) int {
		w, before := newWriter(t, store, "a", ""), store.written.Load()
		must(t, w.Borrow(t.Context(), final, held))
		expectFile(t, open(t, store, commit(t, w, regular("/copy", content))), "/copy", content)
		defer commit(t, w, gone("/copy"))
		return int(store.written.Load() - before)
	}
	if got := cost(lenders, data); got > 4<<10 {
		t.Errorf("a copy took %d bytes", got)
	}
	if got := cost(lenders, slices.Concat([]byte("edited"), data[6:])); got > 260<<10 {
		t.Errorf("a copy with one block changed took %d bytes", got)
	}
	if got := cost(nil, data); got < len(data) {
		t.Errorf("it took %d bytes, so it has borrowed from a scope that it does not hold", got)
	}
	if left := storetest.Names(t, store, lender.Prefix()); !slices.Equal(left, lent) {
		t.Errorf("the lender has %q, and had %q", left, lent)
	}
}
