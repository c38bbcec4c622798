package attempt

import (
	"bytes"
	"testing"
	"testing/synctest"

	"github.com/rekindle-vm/rekindle/schemas"
)

func TestBacklogWaitsUnlessLossy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, written := newBacklog(), make(chan int, 1)
		flood := append(bytes.Repeat([]byte("x"), 3*maxBacklog), "end"...)
		go func() {
			n, _ := b.writer(schemas.Stdout).Write(flood)
			written <- n
		}()
		if synctest.Wait(); len(written) > 0 {
			t.Fatal("a full backlog did not hold the writer up")
		}
		b.setLossy(true)
		<-written
		b.close()

		var kept []byte
		for piece, ok := b.next(); ok; piece, ok = b.next() {
			kept = append(kept, piece.Data...)
		}
		if dropped := b.setLossy(false); len(kept) > maxBacklog+maxPiece || dropped+len(kept) != len(flood) || !bytes.HasSuffix(kept, []byte("end")) {
			t.Errorf("kept %d and dropped %d of %d bytes", len(kept), dropped, len(flood))
		}
	})
}
