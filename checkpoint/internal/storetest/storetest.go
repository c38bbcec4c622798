// Package storetest is the conformance suite of object.Store.
package storetest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// Run checks an empty store that has ample room.
func Run(t *testing.T, store object.Store) {
	for _, check := range []struct {
		name string
		run  func(*testing.T, object.Store)
	}{
		{"RoundTrip", roundTrip},
		{"Delete", deletes},
		{"List", lists},
		{"BadNames", badNames},
		{"Cancelled", cancelled},
		{"ReadsSeeWrites", readsSeeWrites},
		{"Blob", blob},
	} {
		t.Run(check.name, func(t *testing.T) { check.run(t, store) })
	}
}

// RunFull checks an empty store that has room for a few MiB.
func RunFull(t *testing.T, store object.Store) {
	data := Noise(0, 256<<10)
	var stored []string
	for {
		name := fmt.Sprintf("full.%d", len(stored))
		err := store.Put(t.Context(), name, data)
		if errors.Is(err, object.ErrFull) {
			break
		}
		must(t, err)
		if stored = append(stored, name); len(stored) > 100 {
			t.Fatal("the store never filled up")
		}
	}
	for _, name := range stored {
		expect(t, store, name, data) // nothing was dropped to make room
	}
	must(t, store.Delete(t.Context(), stored[0]))
	must(t, store.Delete(t.Context(), stored[1]))
	must(t, store.Put(t.Context(), "full.again", data))
}

// Noise returns n bytes that do not compress, the same for the same seed.
func Noise(seed uint64, n int) []byte {
	data, source := make([]byte, n+8), rand.NewPCG(seed, 1)
	for i := 0; i < n; i += 8 {
		binary.LittleEndian.PutUint64(data[i:], source.Uint64())
	}
	return data[:n]
}

// Names returns the sorted names under prefix.
func Names(t testing.TB, store object.Store, prefix string) []string {
	t.Helper()
	var names []string
	for name, err := range store.List(t.Context(), prefix) {
		must(t, err)
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func roundTrip(t *testing.T, store object.Store) {
	for _, size := range []int{0, 1, object.MaxSize} {
		name, data := fmt.Sprintf("Round_trip.size-%d", size), Noise(1, size)
		must(t, store.Put(t.Context(), name, data))
		must(t, store.Put(t.Context(), name, data))
		expect(t, store, name, data)
	}
	if names := Names(t, store, "Round_trip."); len(names) != 3 {
		t.Errorf("three objects, each put twice, are listed as %q", names)
	}
}

func deletes(t *testing.T, store object.Store) {
	must(t, store.Put(t.Context(), "delete.a", []byte("a")))
	must(t, store.Put(t.Context(), "delete.a.b", []byte("b")))
	must(t, store.Delete(t.Context(), "delete.a"))
	must(t, store.Delete(t.Context(), "delete.a"))
	must(t, store.Delete(t.Context(), "delete.never"))
	for _, name := range []string{"delete.a", "delete.never"} {
		if _, err := store.Get(t.Context(), name); !errors.Is(err, object.ErrNotFound) {
			t.Errorf("Get(%s) = %v, want ErrNotFound", name, err)
		}
	}
	if names := Names(t, store, "delete."); !slices.Equal(names, []string{"delete.a.b"}) {
		t.Errorf("left: %q", names)
	}
}

func lists(t *testing.T, store object.Store) {
	all := []string{"list.a", "list.a.1", "list.a.2.x", "list.ab.1"}
	for _, name := range all {
		must(t, store.Put(t.Context(), name, []byte(name)))
	}
	for prefix, want := range map[string][]string{"list.": all, "list.a.": all[1:3], "list.A.": nil} {
		if got := Names(t, store, prefix); !slices.Equal(got, want) {
			t.Errorf("List(%q) = %q, want %q", prefix, got, want)
		}
	}
	if got := Names(t, store, ""); !slices.Contains(got, all[2]) {
		t.Errorf("List of everything = %q", got)
	}
	for _, err := range store.List(t.Context(), "list.") {
		must(t, err)
		break // the runtime panics if the iterator goes on
	}
}

func badNames(t *testing.T, store object.Store) {
	for _, name := range []string{"", "bad.>", "bad.*", "bad..x", "bad.", "bad/x", "bad x", "bad\n"} {
		expectRefusal(t.Context(), t, store, name, name+".")
	}
}

func cancelled(t *testing.T, store object.Store) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	expectRefusal(ctx, t, store, "cancelled.a", "cancelled.")
}

func expectRefusal(ctx context.Context, t *testing.T, store object.Store, name, prefix string) {
	t.Helper()
	errs := map[string]error{"Put": store.Put(ctx, name, nil), "Delete": store.Delete(ctx, name), "List": nil}
	_, errs["Get"] = store.Get(ctx, name)
	for _, err := range store.List(ctx, prefix) {
		errs["List"] = err
	}
	for op, err := range errs {
		if err == nil || errors.Is(err, object.ErrNotFound) {
			t.Errorf("%s(%q) = %v, want a refusal", op, name, err)
		}
	}
}

func readsSeeWrites(t *testing.T, store object.Store) {
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(8)
	for i := range 64 {
		group.Go(func() error {
			name := fmt.Sprintf("fresh.%d", i)
			if err := store.Put(ctx, name, []byte(name)); err != nil {
				return err
			}
			if got, err := store.Get(ctx, name); err != nil || string(got) != name {
				return errors.Join(fmt.Errorf("%s holds %q", name, got), err)
			}
			return store.Delete(ctx, name)
		})
	}
	must(t, group.Wait())
	if names := Names(t, store, "fresh."); len(names) > 0 {
		t.Errorf("deleted, but listed: %q", names)
	}
}

// blob runs the names and the sizes that package checkpoint really uses.
func blob(t *testing.T, store object.Store) {
	data := Noise(2, 2<<20)
	digest, _, err := checkpoint.PutBlob(t.Context(), store, "owner", bytes.NewReader(data), 0)
	must(t, err)
	r, err := checkpoint.OpenBlob(t.Context(), store, "owner", digest)
	must(t, err)
	got, err := io.ReadAll(r)
	must(t, errors.Join(err, r.Close()))
	if !bytes.Equal(got, data) {
		t.Error("the blob changed")
	}
	must(t, checkpoint.SweepBlobs(t.Context(), store, 0, func(context.Context, string, string) (bool, error) { return false, nil }))
	if left := append(Names(t, store, "b."), Names(t, store, "p.")...); len(left) > 0 {
		t.Errorf("left after the sweep: %q", left)
	}
}

func expect(t *testing.T, store object.Store, name string, want []byte) {
	t.Helper()
	got, err := store.Get(t.Context(), name)
	must(t, err)
	if !bytes.Equal(got, want) {
		t.Errorf("%s: got %d bytes that differ from the %d stored", name, len(got), len(want))
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
