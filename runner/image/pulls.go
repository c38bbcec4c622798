package image

import (
	"context"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/runner/image/internal/source"
	"github.com/rekindle-vm/rekindle/runner/image/internal/store"
)

const progressInterval = 250 * time.Millisecond

// A pullID has the alias so that no caller joins a pull with another's credentials.
type pullID struct {
	ref, digest, alias, key string
	publicOnly              bool
}

type pullFunc func(context.Context, *source.Progress) (*store.Entry, error)

// pulls lets callers share the work on one request. Unlike with singleflight,
// that work belongs to none of them, and ends when the last one leaves.
type pulls struct {
	mu      sync.Mutex
	running map[pullID]*pull
}

type pull struct {
	waiters  int // guarded by pulls.mu
	cancel   context.CancelFunc
	progress source.Progress

	done  chan struct{} // closed once entry and err are set
	entry *store.Entry  // held until the last waiter leaves
	err   error
}

// share waits for the pull with the given id, which it starts with run if
// there is none. The caller must release the entry.
func (ps *pulls) share(ctx context.Context, id pullID, report func(done, total int64), run pullFunc) (*store.Entry, error) {
	p := ps.join(ctx, id, run)
	defer ps.leave(id, p)
	if err := p.wait(ctx, report); err != nil {
		return nil, err
	}
	p.entry.Hold()
	return p.entry, nil
}

func (ps *pulls) join(ctx context.Context, id pullID, run pullFunc) *pull {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.running[id]; p != nil {
		p.waiters++
		return p
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	p := &pull{waiters: 1, cancel: cancel, done: make(chan struct{})}
	if ps.running == nil {
		ps.running = map[pullID]*pull{}
	}
	ps.running[id] = p
	go func() {
		defer close(p.done)
		p.entry, p.err = run(ctx, &p.progress)
		ps.mu.Lock()
		defer ps.mu.Unlock()
		ps.forget(id, p)
	}()
	return p
}

// leave has the last waiter stop the pull, and wait until it has cleaned up.
func (ps *pulls) leave(id pullID, p *pull) {
	ps.mu.Lock()
	p.waiters--
	last := p.waiters == 0
	if last {
		ps.forget(id, p)
	}
	ps.mu.Unlock()
	if !last {
		return
	}
	p.cancel()
	<-p.done
	if p.entry != nil {
		p.entry.Release()
	}
}

// forget closes p to newcomers. A newer pull may have taken its id.
func (ps *pulls) forget(id pullID, p *pull) {
	if ps.running[id] == p {
		delete(ps.running, id)
	}
}

// wait polls the progress, so that one caller's slow callback delays no other.
func (p *pull) wait(ctx context.Context, report func(done, total int64)) error {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	reported := int64(-1)
	update := func() {
		total := p.progress.Total.Load()
		if done := min(p.progress.Done.Load(), total); report != nil && total > 0 && done != reported {
			reported = done
			report(done, total)
		}
	}
	for {
		select {
		case <-ticker.C:
			update()
		case <-p.done:
			update()
			return p.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
