package pack_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/pack"
)

const prefix = "test."

// fixture stores versions of a set of numbered blocks.
type fixture struct {
	*testing.T
	store  memstore.Store
	packs  []*pack.Pack
	stored int // packs, in all versions
}

// numbered returns a block of which three fill a pack.
func numbered(n byte) (pack.Block, []byte) {
	data := make([]byte, object.ChunkSize/3)
	_, _ = rand.NewChaCha8([32]byte{n}).Read(data) // it cannot fail
	return pack.Block{Sum: sha256.Sum256(data), Size: uint32(len(data))}, data
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) put(data []byte) (string, error) {
	f.stored++
	name := strconv.Itoa(f.stored)
	return name, object.Write(f.Context(), &f.store, prefix+name, data)
}

// save makes these blocks the next version, and passes its list through Encode and Decode.
func (f *fixture) save(numbers ...byte) {
	f.Helper()
	w, live := pack.NewWriter(&f.store, prefix, f.packs, f.put), map[pack.Block]bool{}
	for _, n := range numbers {
		b, data := numbered(n)
		live[b] = true
		f.must(w.Add(b, data))
	}
	packs, err := w.Finish(f.Context(), live)
	f.must(err)
	var list bytes.Buffer
	f.must(pack.Encode(&list, packs))
	f.packs, err = pack.Decode(&list)
	f.must(err)
}

func (f *fixture) expectPacks(want ...string) {
	f.Helper()
	var got []string
	for _, p := range f.packs {
		got = append(got, p.Name)
	}
	if !slices.Equal(got, want) {
		f.Fatalf("the packs are %q, want %q", got, want)
	}
}

func (f *fixture) expectBlocks(numbers ...byte) {
	f.Helper()
	var blocks []pack.Block
	for _, n := range numbers {
		b, _ := numbered(n)
		blocks = append(blocks, b)
	}
	r := pack.NewIndex(&f.store, prefix, f.packs).NewReader(f.Context(), blocks)
	defer r.Stop()
	for _, n := range numbers {
		got, err := r.Next()
		f.must(err)
		if _, want := numbered(n); !bytes.Equal(got, want) {
			f.Fatalf("block %d has other data", n)
		}
	}
	if _, err := r.Next(); !errors.Is(err, io.EOF) {
		f.Fatalf("after the last block: got %v, want EOF", err)
	}
}

func TestAVersionStoresOnlyWhatItsParentLacks(t *testing.T) {
	f := &fixture{T: t}
	f.save(1, 2, 1, 3)
	f.expectPacks("1")
	f.save(1, 2, 3, 4)
	f.expectPacks("1", "2")
	f.expectBlocks(4, 1, 3, 1)
}

func TestPacksThatAreMostlyUnusedAreRewritten(t *testing.T) {
	f := &fixture{T: t}
	f.save(1, 2, 3, 4, 5, 6, 7, 8, 9)
	f.save(1, 2, 4) // two thirds of the first pack, a third of the second, none of the third
	f.expectPacks("1", "4")
	f.expectBlocks(1, 2, 4)
}

func TestADamagedBlockIsRefused(t *testing.T) {
	f := &fixture{T: t}
	f.save(1)
	b, data := numbered(1)
	data[0]++
	f.must(f.store.Delete(t.Context(), prefix+"1"))
	f.must(object.Write(t.Context(), &f.store, prefix+"1", data))
	if _, err := pack.NewIndex(&f.store, prefix, f.packs).NewCache().Read(t.Context(), b); !errors.Is(err, object.ErrChecksum) {
		t.Fatalf("got %v, want a checksum mismatch", err)
	}
}
