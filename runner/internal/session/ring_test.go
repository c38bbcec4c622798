package session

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

func (p *printed) add(stream byte, data []byte) {
	p.data, p.streams = append(p.data, data...), append(p.streams, bytes.Repeat([]byte{stream}, len(data))...)
}

// flood prints more than a output holds, in seeded pieces, and then finishes.
func flood(s *outputRing, pieces, largest int) (all printed) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for range pieces {
		stream, piece := byte(stdoutByte+random.IntN(2)), make([]byte, 1+random.IntN(largest))
		_, _ = source.Read(piece)
		_, _ = s.writer(stream).Write(piece)
		all.add(stream, piece)
	}
	s.finish()
	return all
}

func testRing(t *testing.T) *outputRing {
	s, err := newOutputRing(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.close)
	return s
}

func TestAReaderThatKeepsReconnectingLosesNothing(t *testing.T) {
	for _, c := range []struct{ pieces, largest int }{{600, 64 << 10}, {3 * maxRuns, 4}} {
		synctest.Test(t, func(t *testing.T) {
			s, done := testRing(t), make(chan printed)
			go func() { done <- flood(s, c.pieces, c.largest) }()
			var got printed
			var err error
			for buf := make([]byte, 32<<10); err == nil; {
				time.Sleep(placeKept / 2)
				r := s.open(int64(len(got.data)))
				for i := 0; i < 200 && err == nil; i++ {
					var message []byte
					if message, _, err = r.next(t.Context(), buf); err == nil {
						got.add(message[0], message[1:])
					}
				}
				r.leave()
			}
			if want := <-done; !errors.Is(err, io.EOF) || !bytes.Equal(got.data, want.data) || !bytes.Equal(got.streams, want.streams) {
				t.Errorf("read %d of %d bytes, or other ones: %v", len(got.data), len(want.data), err)
			}
		})
	}
}

func TestWithNoReaderTheNewestIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := testRing(t)
		all := flood(s, 600, 64<<10)
		message, offset, err := s.open(0).next(t.Context(), make([]byte, 100))
		if err != nil || offset != int64(len(all.data)-ringSize) || !bytes.HasPrefix(all.data[offset:], message[1:]) {
			t.Errorf("output of %d bytes starts at %d: %v", len(all.data), offset, err)
		}
	})
}

func TestExecKeepsBothEnds(t *testing.T) {
	var e ends
	for _, piece := range [][]byte{[]byte("start"), bytes.Repeat([]byte("."), 3*maxKept), []byte("end\xff")} {
		_, _ = e.Write(piece)
	}
	if got := e.String(); !e.truncated() || len(got) != maxKept+2 || got[:5] != "start" || got[len(got)-6:] != "end\uFFFD" {
		t.Errorf("kept %d bytes", len(got))
	}
}
