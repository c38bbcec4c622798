// Package lease is a runner's own view of a lease: it stops a VM before anyone
// else may take its task, and continues it if the lease is renewed after all.
package lease

import (
	"context"
	"sync"
	"time"
)

// Guard tracks one lease. It is safe for concurrent use.
type Guard struct {
	mu      sync.Mutex
	until   time.Time
	timer   *time.Timer
	onLapse func(lapsed bool)

	lapsedAt time.Time     // zero while the lease holds
	renewed  chan struct{} // closed when a lapse ends
	began    time.Time
	lost     time.Duration  // spent in lapses and stops that are over
	stopped  *time.Duration // what Held says during a stop
}

// New returns a guard that is lapsed until its first Extend.
func New() *Guard {
	now := time.Now()
	return &Guard{began: now, lapsedAt: now, renewed: make(chan struct{})}
}

// Extend says that the lease holds until a time.
func (g *Guard) Extend(until time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.check() // the runner may have been frozen, along with its timers
	if until.After(g.until) {
		g.until = until
	}
	left := time.Until(g.until)
	if left <= 0 {
		return
	}
	if g.timer != nil {
		g.timer.Stop()
	}
	g.timer = time.AfterFunc(left, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.check()
	})
	if !g.lapsedAt.IsZero() {
		g.lost += time.Since(g.lapsedAt)
		g.lapsedAt = time.Time{}
		close(g.renewed)
		g.notify(false)
	}
}

// OnLapse has f called with true when the lease lapses, or now if it has, and
// with false when it is renewed after that. It replaces the last f; nil is none.
func (g *Guard) OnLapse(f func(lapsed bool)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.check()
	if g.onLapse = f; !g.lapsedAt.IsZero() {
		g.notify(true)
	}
}

// Holds reports whether the lease holds now.
func (g *Guard) Holds() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Now().Before(g.until)
}

// Await returns once the lease holds.
func (g *Guard) Await(ctx context.Context) error {
	g.mu.Lock()
	g.check()
	renewed := g.renewed
	g.mu.Unlock()
	select {
	case <-renewed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Held is the time for which the lease has held. It stands still during a
// lapse or a stop, which makes it the clock for a task's timeouts.
func (g *Guard) Held() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped != nil {
		return *g.stopped
	}
	return g.held()
}

func (g *Guard) held() time.Duration {
	g.check()
	if g.lapsedAt.IsZero() {
		return time.Since(g.began) - g.lost
	}
	return g.lapsedAt.Sub(g.began) - g.lost
}

// StopClock has Held stand still until restart, for a VM that is paused while its lease holds. Stops must not overlap.
func (g *Guard) StopClock() (restart func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopped = new(g.held())
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.lost += g.held() - *g.stopped
		g.stopped = nil
	}
}

// minRecheck keeps a timer that was all but due from spinning during a stop.
const minRecheck = 10 * time.Millisecond

// After closes the channel that it returns once the lease has held for d more,
// unless ctx is done first.
func (g *Guard) After(ctx context.Context, d time.Duration) <-chan struct{} {
	due, goal := make(chan struct{}), g.Held()+d
	go func() {
		for wait := d; g.Held() < goal; wait = max(goal-g.Held(), minRecheck) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
			}
			if g.Await(ctx) != nil {
				return
			}
		}
		close(due)
	}()
	return due
}

func (g *Guard) check() {
	if g.lapsedAt.IsZero() && !time.Now().Before(g.until) {
		g.lapsedAt, g.renewed = g.until, make(chan struct{})
		g.notify(true)
	}
}

func (g *Guard) notify(lapsed bool) {
	if g.onLapse != nil {
		g.onLapse(lapsed)
	}
}
