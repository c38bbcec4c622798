package attempt

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/runner/internal/lease"
)

// pulse tracks a task's last sign of life, on its lease's clock.
type pulse struct {
	clock *lease.Guard
	last  atomic.Int64
	holds atomic.Int32
}

func newPulse(clock *lease.Guard) *pulse { return &pulse{clock: clock} }

func (p *pulse) beat() { p.last.Store(int64(p.clock.Held())) }

// hold counts the task as alive until release, while it waits on the runner.
func (p *pulse) hold() (release func()) {
	p.holds.Add(1)
	return func() {
		p.beat()
		p.holds.Add(-1)
	}
}

// excuse leaves the time until release out of the task's silence, without
// counting as a sign of life.
func (p *pulse) excuse() (release func()) {
	p.holds.Add(1)
	last, from := p.last.Load(), p.clock.Held()
	return func() {
		p.last.CompareAndSwap(last, last+int64(p.clock.Held()-from))
		p.holds.Add(-1)
	}
}

// stalled closes the channel that it returns once the task has been silent for
// limit, counted from now. A limit of zero is none.
func (p *pulse) stalled(ctx context.Context, limit time.Duration) <-chan struct{} {
	if limit == 0 {
		return nil
	}
	p.beat()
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
			case <-p.clock.After(ctx, left):
			}
			held := p.holds.Load() > 0
			if left = limit - (p.clock.Held() - time.Duration(p.last.Load())); held {
				left = max(left, limit/10)
			}
		}
	}()
	return stalled
}
