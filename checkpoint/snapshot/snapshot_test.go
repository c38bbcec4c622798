package snapshot_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
)

var scope = checkpoint.Scope{ID: "task", Incarnation: "first"}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func open(objects object.Store, key string) *snapshot.Store {
	return must(snapshot.NewStore(objects, object.Key(key), scope, "owner", "claim"))
}

type place struct {
	part   snapshot.Part
	number int64
}

// machine is some pages, as a model.
type machine map[place][]byte

func (m machine) pages(yield func(snapshot.Page, error) bool) {
	order := func(a, b place) int { return cmp.Or(cmp.Compare(a.part, b.part), cmp.Compare(a.number, b.number)) }
	for _, at := range slices.SortedFunc(maps.Keys(m), order) {
		if !yield(snapshot.Page{Part: at.part, Number: at.number, Data: m[at]}, nil) {
			return
		}
	}
}

func read(pages snapshot.Pages) (machine, error) {
	m := machine{}
	for page, err := range pages {
		if err != nil {
			return nil, err
		}
		m[place{page.Part, page.Number}] = bytes.Clone(page.Data)
	}
	return m, nil
}

func someChanges(random *rand.ChaCha8, pages int) machine {
	m, r := machine{}, rand.New(random)
	for range pages {
		var data []byte
		if r.IntN(5) > 0 {
			data = make([]byte, snapshot.PageSize)
			must(random.Read(data))
		}
		m[place{snapshot.Part(r.IntN(2)), r.Int64N(2000) << (r.IntN(10) / 9 * 20)}] = data
	}
	return m
}

func TestAChainIsItsChangesInOrder(t *testing.T) {
	ctx, random, objects := t.Context(), rand.NewChaCha8([32]byte{1}), new(memstore.Store)
	store, want := open(objects, "key"), someChanges(random, 300)
	ref, compactions := snapshot.Ref{Template: must(store.PutTemplate(ctx, want.pages))}, 0
	replace := func(next snapshot.Ref) {
		check(store.Delete(ctx, ref, next))
		ref = next
	}
	for i := range 40 {
		changes := someChanges(random, []int{0, 3, 50, 1500}[i%4])
		maps.Copy(want, changes)
		replace(must(store.Append(ctx, ref, bytes.NewReader([]byte{byte(i)}), changes.pages)))
		if most := int64(len(changes)*snapshot.PageSize) + 1024; ref.Increment() > most {
			t.Errorf("%d changed pages took %d bytes", len(changes), ref.Increment())
		}
		if ref.NeedsCompaction() {
			replace(must(store.Compact(ctx, ref)))
			compactions++
		}
		if i%5 == 4 && !maps.EqualFunc(must(read(store.Pages(ctx, ref))), want, bytes.Equal) || must(io.ReadAll(store.Head(ctx, ref)))[0] != byte(i) {
			t.Fatalf("snapshot %d differs from its changes", i)
		}
		if left := must(object.List(ctx, objects, scope.Prefix())); len(left) != len(ref.Objects(scope)) || len(ref.Layers) >= 10 {
			t.Fatalf("%d objects are stored for %+v", len(left), ref)
		}
	}
	if compactions < 3 {
		t.Errorf("the chain was shortened only %d times", compactions)
	}
}

func TestNothingIsStoredInTheClearOrReadWrongly(t *testing.T) {
	ctx, objects := t.Context(), new(memstore.Store)
	secret := someChanges(rand.NewChaCha8([32]byte{2}), 600)
	sample := secret[slices.MaxFunc(slices.Collect(maps.Keys(secret)), func(a, b place) int { return len(secret[a]) - len(secret[b]) })]
	store := open(objects, "key")
	ref := must(store.Append(ctx, snapshot.Ref{}, bytes.NewReader(sample), secret.pages))
	names := ref.Objects(scope)
	for _, name := range names {
		if bytes.Contains(must(objects.Get(ctx, name)), sample[:32]) {
			t.Errorf("%s is not encrypted", name)
		}
	}
	if _, err := io.ReadAll(open(objects, "another key").Head(ctx, ref)); !snapshot.IsDamaged(err) {
		t.Errorf("with another key: %v", err)
	}

	last, intact := names[len(names)-1], must(objects.Get(ctx, names[len(names)-1]))
	flipped := bytes.Clone(intact)
	flipped[len(flipped)/2] ^= 1
	for harm, data := range map[string][]byte{"a flipped bit": flipped, "another object": must(objects.Get(ctx, names[1])), "a loss": nil} {
		if check(objects.Delete(ctx, last)); data != nil {
			check(objects.Put(ctx, last, data))
		}
		if _, err := read(store.Pages(ctx, ref)); !snapshot.IsDamaged(err) {
			t.Errorf("after %s: %v", harm, err)
		}
	}
	ref.Layers[0].Objects--
	if _, err := read(store.Pages(ctx, ref)); !snapshot.IsDamaged(err) {
		t.Errorf("a layer that is cut short: %v", err)
	}
}

func TestAFailedWriteLeavesNothing(t *testing.T) {
	objects := &memstore.Store{MaxBytes: 2 << 20}
	_, err := open(objects, "key").Append(t.Context(), snapshot.Ref{}, strings.NewReader(""), someChanges(rand.NewChaCha8([32]byte{3}), 1500).pages)
	if !errors.Is(err, object.ErrFull) || objects.Size() > 0 {
		t.Errorf("got %v, with %d bytes stored", err, objects.Size())
	}
}

// The pages compress to next to nothing, so the store itself holds little.
func TestMemoryDoesNotGrowWithTheSnapshot(t *testing.T) {
	peak := func(pages int64) (highest uint64) {
		sample := func(number int64) {
			if number%(pages/4) == pages/8 {
				var stats runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&stats)
				highest = max(highest, stats.HeapAlloc)
			}
		}
		store, data := open(new(memstore.Store), "key"), bytes.Repeat([]byte{7}, snapshot.PageSize)
		ref := must(store.Append(t.Context(), snapshot.Ref{}, strings.NewReader(""), func(yield func(snapshot.Page, error) bool) {
			for number := int64(0); number < pages && yield(snapshot.Page{Number: number, Data: data}, nil); number++ {
				sample(number)
			}
		}))
		for page, err := range store.Pages(t.Context(), ref) {
			sample(must(page, err).Number)
		}
		return highest
	}
	if small, large := peak(5_000), peak(50_000); large > small+8<<20 {
		t.Errorf("20 MiB took %d bytes, and 200 MiB %d", small, large)
	}
}

func TestASweepKeepsWhatARefNames(t *testing.T) {
	ctx, objects, random := t.Context(), new(memstore.Store), rand.NewChaCha8([32]byte{4})
	store := open(objects, "key")
	kept := must(store.Append(ctx, snapshot.Ref{}, strings.NewReader("head"), someChanges(random, 10).pages))
	must(store.Append(ctx, kept, strings.NewReader("never committed"), someChanges(random, 10).pages))
	check(checkpoint.Sweep(ctx, objects, scope, func(context.Context) (map[string]checkpoint.Live, error) {
		return map[string]checkpoint.Live{"task": {Objects: kept.Objects(scope)}}, nil
	}))
	if left := slices.Sorted(slices.Values(must(object.List(ctx, objects, "")))); !slices.Equal(left, slices.Sorted(slices.Values(kept.Objects(scope)))) {
		t.Errorf("%q is left of %+v", left, kept)
	}
}
