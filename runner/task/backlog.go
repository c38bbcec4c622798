package task

import (
	"context"
	"sync"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	maxPiece = 32 << 10
	// maxBacklog bounds the output that waits in the runner's memory.
	maxBacklog = 4 << 20
	// pieceCost is charged for each piece beside its bytes, to bound their number too.
	pieceCost = 128
)

// backlog queues output, and joins small writes into pieces. When full it makes the writer wait.
type backlog struct {
	mu      sync.Mutex
	changed sync.Cond
	pieces  []schemas.Output
	size    int
	closed  bool
	// added counts all bytes that were ever queued, and done those of them that need no more work.
	added, done int64
}

func newBacklog() *backlog {
	b := &backlog{}
	b.changed.L = &b.mu
	return b
}

func (b *backlog) add(stream string, data []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.size >= maxBacklog && !b.closed {
		b.changed.Wait()
	}
	if b.closed { // a guest that ignores SIGKILL may still be writing
		return
	}
	last := len(b.pieces) - 1
	if last < 0 || b.pieces[last].Stream != stream || len(b.pieces[last].Data)+len(data) > maxPiece {
		b.pieces, last = append(b.pieces, schemas.Output{Stream: stream}), last+1
		b.size += pieceCost
	}
	b.pieces[last].Data = append(b.pieces[last].Data, data...)
	b.size, b.added = b.size+len(data), b.added+int64(len(data))
	b.changed.Broadcast()
}

// next waits for the oldest piece. It reports false once the backlog is closed and empty.
func (b *backlog) next() (schemas.Output, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.pieces) == 0 {
		if b.closed {
			return schemas.Output{}, false
		}
		b.changed.Wait()
	}
	b.changed.Broadcast()
	piece := b.pieces[0]
	b.pieces[0], b.pieces = schemas.Output{}, b.pieces[1:]
	b.size -= len(piece.Data) + pieceCost
	return piece, true
}

func (b *backlog) markDone(piece schemas.Output) {
	b.update(func() { b.done += int64(len(piece.Data)) })
}

func (b *backlog) total() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.added
}

// awaitDone returns once the first so many bytes are done.
func (b *backlog) awaitDone(ctx context.Context, bytes int64) error {
	defer context.AfterFunc(ctx, func() { b.update(func() {}) })()
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.done < bytes && ctx.Err() == nil {
		b.changed.Wait()
	}
	return context.Cause(ctx)
}

func (b *backlog) close() { b.update(func() { b.closed = true }) }

func (b *backlog) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	b.changed.Broadcast()
}
