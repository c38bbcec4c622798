package attempt

import (
	"io"
	"slices"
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
}

func newBacklog() *backlog {
	b := &backlog{}
	b.changed.L = &b.mu
	return b
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (b *backlog) writer(stream string) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		for part := range slices.Chunk(p, maxPiece) {
			b.add(stream, part)
		}
		return len(p), nil
	})
}

func (b *backlog) add(stream string, data []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.size >= maxBacklog {
		b.changed.Wait()
	}
	last := len(b.pieces) - 1
	if last < 0 || b.pieces[last].Stream != stream || len(b.pieces[last].Data)+len(data) > maxPiece {
		b.pieces, last = append(b.pieces, schemas.Output{Stream: stream}), last+1
		b.size += pieceCost
	}
	b.pieces[last].Data = append(b.pieces[last].Data, data...)
	b.size += len(data)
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

func (b *backlog) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.changed.Broadcast()
}
