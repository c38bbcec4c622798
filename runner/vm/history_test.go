package vm

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

// printed is what a process printed: each byte, and the stream that it went to.
type printed struct{ data, streams []byte }

func (p *printed) add(stream Stream, data []byte) {
	p.data, p.streams = append(p.data, data...), append(p.streams, bytes.Repeat([]byte{byte(stream)}, len(data))...)
}

// flood prints more than a history holds, in seeded pieces, and then finishes.
func flood(h *History, pieces, largest int) (all printed) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for range pieces {
		stream, piece := Stdout+Stream(random.IntN(2)), make([]byte, 1+random.IntN(largest))
		_, _ = source.Read(piece)
		_, _ = h.writer(stream).Write(piece)
		all.add(stream, piece)
	}
	h.finish()
	return all
}

func testHistory(t *testing.T) *History {
	h, err := newHistory(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.close)
	return h
}

func TestAReaderThatKeepsReconnectingLosesNothing(t *testing.T) {
	for _, c := range []struct{ pieces, largest int }{{600, 64 << 10}, {3 * maxRuns, 4}} {
		synctest.Test(t, func(t *testing.T) {
			h, done := testHistory(t), make(chan printed)
			go func() { done <- flood(h, c.pieces, c.largest) }()
			var got printed
			var err error
			for buf := make([]byte, 32<<10); err == nil; {
				time.Sleep(placeKept / 2)
				r := h.Open(int64(len(got.data)))
				for i := 0; i < 200 && err == nil; i++ {
					var piece Piece
					if piece, err = r.Next(t.Context(), buf); err == nil {
						got.add(piece.Stream, piece.Data)
					}
				}
				r.Leave()
			}
			if want := <-done; !errors.Is(err, io.EOF) || !bytes.Equal(got.data, want.data) || !bytes.Equal(got.streams, want.streams) {
				t.Errorf("read %d of %d bytes, or other ones: %v", len(got.data), len(want.data), err)
			}
		})
	}
}

func TestWithNoReaderTheNewestIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := testHistory(t)
		all := flood(h, 600, 64<<10)
		piece, err := h.Open(0).Next(t.Context(), make([]byte, 100))
		if err != nil || piece.Offset != int64(len(all.data)-historySize) || !bytes.HasPrefix(all.data[piece.Offset:], piece.Data) {
			t.Errorf("output of %d bytes starts at %d: %v", len(all.data), piece.Offset, err)
		}
	})
}

func TestExecKeepsBothEnds(t *testing.T) {
	var e headAndTail
	for _, piece := range [][]byte{[]byte("start"), bytes.Repeat([]byte("."), 3*maxKept), []byte("end\xff")} {
		_, _ = e.Write(piece)
	}
	if got := e.String(); !e.truncated() || len(got) != maxKept+2 || got[:5] != "start" || got[len(got)-6:] != "end\uFFFD" {
		t.Errorf("kept %d bytes", len(got))
	}
}

func TestARestoredHistoryReadsAsTheOriginalDoes(t *testing.T) {
	for _, pieces := range []int{0, 5, 700} { // the last goes round the ring
		synctest.Test(t, func(t *testing.T) {
			h := testHistory(t)
			all := flood(h, pieces, 64<<10)
			state, kept := h.state()
			restored, err := restoreHistory(t.TempDir(), state, kept)
			if err != nil {
				t.Fatal(err)
			}
			defer restored.close()
			restored.finish()
			var got printed
			for reader, buf := restored.Open(0), make([]byte, 32<<10); err == nil; {
				var piece Piece
				piece, err = reader.Next(t.Context(), buf)
				got.add(piece.Stream, piece.Data)
			}
			from := max(len(all.data)-historySize, 0)
			if !errors.Is(err, io.EOF) || !bytes.Equal(got.data, all.data[from:]) || !bytes.Equal(got.streams, all.streams[from:]) {
				t.Errorf("of %d bytes, %d came back, or others (%v)", len(all.data), len(got.data), err)
			}
			time.Sleep(placeKept)
		})
	}
}
