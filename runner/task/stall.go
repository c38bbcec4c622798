package task

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/runner/internal/lease"
)

// stallTimer serves stall_timeout. It tracks a task's last sign of life, on its lease's clock.
type stallTimer struct {
	clock *lease.Guard
	last  atomic.Int64
	holds atomic.Int32
	// signs counts the signs of life.
	signs atomic.Int64
}

// reset notes a sign of life.
func (t *stallTimer) reset() {
	t.signs.Add(1)
	t.last.Store(int64(t.clock.Held()))
}

// hold counts the task as alive until release, while it waits on the runner.
func (t *stallTimer) hold() (release func()) {
	t.holds.Add(1)
	return func() {
		t.reset()
		t.holds.Add(-1)
	}
}

// suspend leaves the time until release out of the task's silence, without
// counting as a sign of life.
func (t *stallTimer) suspend() (release func()) {
	t.holds.Add(1)
	last, from := t.last.Load(), t.clock.Held()
	return func() {
		t.last.CompareAndSwap(last, last+int64(t.clock.Held()-from))
		t.holds.Add(-1)
	}
}

// stalled closes the channel that it returns once the task has been silent for
// limit, counted from now. A limit of zero is none.
func (t *stallTimer) stalled(ctx context.Context, limit time.Duration) <-chan struct{} {
	if limit == 0 {
		return nil
	}
	t.reset()
	stalled := make(chan struct{})
	go func() {
		defer func() {
			if ctx.Err() == nil {
				close(stalled)
			}
		}()
		for left := limit; left > 0 && ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-t.clock.After(ctx, left):
			}
			held := t.holds.Load() > 0
			if left = limit - (t.clock.Held() - time.Duration(t.last.Load())); held {
				left = max(left, limit/10)
			}
		}
	}()
	return stalled
}
