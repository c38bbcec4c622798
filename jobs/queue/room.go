package queue

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// envelope is a generous bound on a work message's subject, ticket, record and headers.
const envelope = 2 << 10

// HasRoom returns ErrFull if the queue could not take a message of this size.
func (q *Queue) HasRoom(ctx context.Context, size int) error {
	need := int64(size) + envelope
	if q.conn.IsConnected() && q.allowance.spend(need) {
		return nil
	}
	info, err := q.info(ctx, workStream)
	if err != nil {
		return fmt.Errorf("reach the work queue: %w", err)
	}
	free := info.Config.MaxBytes - int64(info.State.Bytes)
	if info.Config.MaxBytes > 0 && need > free {
		return fmt.Errorf("%w: %d tasks fill its %s; try again when some have finished, or raise --storage",
			ErrFull, info.State.Msgs, schemas.Size(info.Config.MaxBytes))
	}
	q.allowance.renew(free)
	return nil
}

// allowance is the room that a server counts on without asking: for a second,
// a share of what was free that is small enough for many servers to have one.
type allowance struct {
	mu    sync.Mutex
	bytes int64
	until time.Time
}

func (a *allowance) renew(free int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bytes, a.until = free/64, time.Now().Add(time.Second)
}

func (a *allowance) spend(bytes int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bytes -= bytes
	return a.bytes >= 0 && time.Now().Before(a.until)
}
