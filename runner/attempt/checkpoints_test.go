package attempt

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAScanBufferReturnsWhatItWasGiven(t *testing.T) {
	for _, size := range []int{0, inMemory, inMemory + 1, 3 * inMemory} {
		want := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(want)
		s := newScanBuffer(t.TempDir(), 1<<20)
		defer s.discard()
		for piece := range slices.Chunk(want, 1000) {
			if _, err := s.Write(piece); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := io.ReadAll(s.reader()); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%d bytes came back as %d others: %v", size, len(got), err)
		}
		if _, err := s.Write(make([]byte, 2<<20)); err == nil {
			t.Errorf("a scanBuffer of %d bytes took more than its disk holds", size)
		}
	}
}
