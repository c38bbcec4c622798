package template

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"
)

const (
	// maxQueued bounds the work that a burst of odd sizes can leave behind.
	maxQueued = 16
	// maxPreparing is less, so that no owner's images keep a blank template out.
	maxPreparing = 4
	// buildTimeout allows for an emulator inside an emulator.
	buildTimeout = 10 * time.Minute
	// retryAfter keeps a host on which builds fail from spending its time on them.
	retryAfter = 10 * time.Minute
)

// queue runs builds in the background, one at a time and in order.
type queue struct {
	log    *slog.Logger
	ctx    context.Context
	cancel context.CancelFunc

	mu     sync.Mutex
	queued map[string]bool
	failed map[string]time.Time
	last   chan struct{} // closed when the newest build is over
}

func newQueue(log *slog.Logger) *queue {
	q := &queue{log: log, queued: map[string]bool{}, failed: map[string]time.Time{}, last: make(chan struct{})}
	q.ctx, q.cancel = context.WithCancel(context.Background())
	close(q.last)
	return q
}

// add does nothing if limit builds are queued, or for a name that is queued already or has failed recently.
func (q *queue) add(name string, limit int, build func(context.Context) error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	maps.DeleteFunc(q.failed, func(_ string, at time.Time) bool { return time.Since(at) >= retryAfter })
	if _, failed := q.failed[name]; failed || q.queued[name] || len(q.queued) >= limit || q.ctx.Err() != nil {
		return
	}
	previous, done := q.last, make(chan struct{})
	q.queued[name], q.last = true, done
	go func() {
		defer close(done)
		<-previous
		q.run(name, build)
	}()
}

func (q *queue) run(name string, build func(context.Context) error) {
	ctx, cancel := context.WithTimeout(q.ctx, buildTimeout)
	defer cancel()
	err := build(ctx)

	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.queued, name)
	if err != nil && q.ctx.Err() == nil {
		q.failed[name] = time.Now()
		q.log.Warn("cannot build a template; VMs will start without it", "template", name, "error", err)
	}
}

func (q *queue) wait() {
	q.mu.Lock()
	last := q.last
	q.mu.Unlock()
	<-last
}

func (q *queue) close() {
	q.cancel()
	q.wait()
}
