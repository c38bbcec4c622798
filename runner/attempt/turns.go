package attempt

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// maxTurn keeps a large VM, or a guest that drags its feet, from holding up the others.
const maxTurn = time.Second

// Turns spreads out work that can wait. Tasks that began together are all due for a snapshot
// together, and would take the memory and the processors that the runner needs to keep their leases.
type Turns chan struct{}

// NewTurns allows one at a time for each processor.
func NewTurns() Turns { return make(Turns, runtime.GOMAXPROCS(0)) }

// Take waits for a turn, in order. That lasts until end is called, or for maxTurn.
func (t Turns) Take(ctx context.Context) (end func(), _ error) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	release := sync.OnceFunc(func() { <-t })
	overdue := time.AfterFunc(maxTurn, release)
	return func() {
		overdue.Stop()
		release()
	}, nil
}
