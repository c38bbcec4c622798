package task

import (
	"bytes"
	"testing"
	"testing/synctest"

	"github.com/rekindle-vm/rekindle/runner/internal/lease"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestBacklogHoldsUpItsWriterAndDropsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, written := newBacklog(), make(chan int, 1)
		flood := append(bytes.Repeat([]byte("x"), 3*maxBacklog), "end"...)
		go func() {
			n, _ := streamWriter{schemas.Stdout, b, &stallTimer{clock: lease.New()}}.Write(flood)
			written <- n
		}()
		if synctest.Wait(); len(written) > 0 {
			t.Fatal("a full backlog did not hold the writer up")
		}
		go func() {
			<-written
			b.close()
		}()

		var kept []byte
		for piece, ok := b.next(); ok; piece, ok = b.next() {
			kept = append(kept, piece.Data...)
		}
		if !bytes.Equal(kept, flood) {
			t.Errorf("kept %d of %d bytes", len(kept), len(flood))
		}
	})
}
