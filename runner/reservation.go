package runner

import (
	"context"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// patience is how long a VM that is in no hurry waits for all that it wants. It then takes
// what there is, which new work may not have and which would otherwise lie idle.
const patience = 30 * time.Second

// reservation is one VM's part of a capacity, and an [attempt.Reservation].
type reservation struct {
	capacity *capacity
	ceiling  int64
	release  sync.Once
	// grant is guarded by the capacity's lock.
	grant int64
}

func (r *reservation) Ceiling() int64 { return r.ceiling }

// cost is what a grant counts for. A guest's kernel needs up to 1/32 of the
// ceiling, of which the limit on VMs allows for a typical task's.
func (r *reservation) cost(grant int64) int64 {
	beyondTypical := (r.ceiling - 4*typicalTask) / 32
	return min(grant+max(beyondTypical, 0), r.capacity.perVM)
}

func (r *reservation) Grow(ctx context.Context, want int64, urgent <-chan struct{}) int64 {
	c := r.capacity
	c.mu.Lock()
	defer c.mu.Unlock()
	want = min(want, c.perVM)
	needed := r.cost(want) - r.cost(r.grant)
	c.wanted += needed
	defer func() {
		c.wanted -= needed
		c.announceLocked()
	}()

	for settle, began := false, time.Now(); ctx.Err() == nil; {
		room := c.roomLocked()
		partial := min(want, r.grant+room/int64(schemas.MiB)*int64(schemas.MiB))
		switch {
		case want > r.grant && needed <= room:
			return r.resizeLocked(want)
		case (settle || time.Since(began) > patience) && partial >= r.grant+r.grant/8:
			return r.resizeLocked(partial)
		case settle && (c.leaving == nil || want <= r.grant):
			// One at a time, since the room that one leaves may be enough for the rest.
			c.leaving = r
			return r.grant
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-changed:
		case <-urgent:
			settle, urgent = true, nil
		case <-time.After(time.Second): // guests give memory back unannounced
		}
		c.mu.Lock()
	}
	return r.grant
}

func (r *reservation) resizeLocked(grant int64) int64 {
	r.capacity.used += r.cost(grant) - r.cost(r.grant)
	r.grant = grant
	notify(r.capacity.resized)
	return grant
}

func (r *reservation) Stay() {
	c := r.capacity
	c.mu.Lock()
	defer c.mu.Unlock()
	r.stayLocked()
}

func (r *reservation) stayLocked() {
	if r.capacity.leaving == r {
		r.capacity.leaving = nil
	}
	r.capacity.announceLocked()
}

func (r *reservation) Release() {
	r.release.Do(func() {
		c := r.capacity
		c.mu.Lock()
		defer c.mu.Unlock()
		c.used, c.vms = c.used-r.cost(r.grant), c.vms-1
		r.stayLocked()
	})
}
