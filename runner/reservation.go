package runner

import (
	"context"
	"time"

	"github.com/rekindle-vm/rekindle/runner/attempt"
)

const (
	// growthWait is how long a VM that is in no hurry waits for all that it wants. It then takes
	// what there is, which new work may not have and which would otherwise lie idle.
	growthWait = 30 * time.Second
	// wakeWait is how long a sandbox waits to be woken while no other can be put to sleep.
	wakeWait = 30 * time.Second
)

// reservation is one VM's part of a capacity, and an [attempt.Reservation].
type reservation struct {
	capacity *capacity
	ceiling  int64

	// The capacity's lock guards the rest.
	grant int64
	// counted is its part of what is used. That is its cost, unless it rests.
	counted int64
	// active is when the VM was last called or seen to grow.
	active time.Time
	// waiters counts the calls of AwaitRoom, and wants is what they wait for.
	waiters             int
	wants               int64
	isSandbox, released bool
}

func (r *reservation) Ceiling() int64 { return r.ceiling }

func (r *reservation) cost(grant int64) int64 { return r.capacity.cost(grant, r.ceiling) }

// spare is what the VM has given up to rest.
func (r *reservation) spare() int64 { return r.cost(r.grant) - r.counted }

func (r *reservation) countLocked(bytes int64) {
	if r.released {
		return
	}
	c := r.capacity
	change := min(bytes, r.cost(r.grant)) - r.counted
	r.counted += change
	c.used += change
	if !r.isSandbox {
		c.byTasks += change
	}
	if r.spare() > 0 {
		c.resting[r] = true
	} else {
		delete(c.resting, r)
	}
}

func (r *reservation) AwaitRoom(ctx context.Context) error {
	c := r.capacity
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.wakeLocked() {
		return nil
	}
	if r.waiters++; r.waiters == 1 {
		r.wants = r.spare()
		c.wanted += r.wants
	}
	defer func() {
		if r.waiters--; r.waiters == 0 {
			c.wanted -= r.wants
			c.announceLocked()
		}
	}()
	for began := time.Now(); !r.wakeLocked(); {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if hasVM := r.counted > 0; !hasVM && c.stuckLocked() && min(time.Since(began), time.Since(c.stuckSince)) > wakeWait {
			return attempt.ErrNoRoom
		}
		c.awaitChangeLocked(ctx, nil)
	}
	return nil
}

// wakeLocked ends a rest if there is room, and reports whether the VM may now use all its grant.
func (r *reservation) wakeLocked() bool {
	c := r.capacity
	r.active = time.Now()
	if c.resting[r] && r.spare() <= c.roomLocked() {
		r.countLocked(r.cost(r.grant))
	}
	return !c.resting[r]
}

// awaitChangeLocked lets go of the lock while it waits. It reports whether urgent was closed.
func (c *capacity) awaitChangeLocked(ctx context.Context, urgent <-chan struct{}) bool {
	changed := c.changed
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-ctx.Done():
	case <-changed:
	case <-urgent:
		return true
	case <-time.After(time.Second): // a runner that overcommits gains room unannounced
	}
	return false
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

	for hurried, began := false, time.Now(); ctx.Err() == nil; {
		room := max(c.roomLocked()-c.headroomLocked(), 0)
		partial := largest(want, func(grant int64) bool { return r.cost(grant)-r.cost(r.grant) <= room })
		noneCanSleep := len(c.resting) == 0 || c.stuckLocked()
		switch {
		case want > r.grant && needed <= room:
			return r.resizeLocked(want)
		case (hurried || time.Since(began) > growthWait) && partial >= r.grant+r.grant/8:
			return r.resizeLocked(partial)
		case hurried && (want <= r.grant || noneCanSleep && c.leaving == nil):
			// One at a time, since the room that one leaves may be enough for the rest.
			c.leaving = r
			return r.grant
		}
		if c.awaitChangeLocked(ctx, urgent) {
			hurried, urgent = true, nil
		}
	}
	return r.grant
}

func (r *reservation) resizeLocked(grant int64) int64 {
	spare := r.spare()
	r.grant = grant
	r.countLocked(r.cost(grant) - spare)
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
	c := r.capacity
	c.mu.Lock()
	defer c.mu.Unlock()
	if !r.released {
		r.countLocked(0)
		c.vms, r.released = c.vms-1, true
		delete(c.resting, r)
		r.stayLocked()
	}
}
