package runner

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// A sandbox whose memory stands still rests: it runs on, but counts only for what its VM holds.
// Before a call, or once it grows, it must get its whole cost back, and it waits or is paused
// until it has. The sandboxes that have been idle for longest are put to sleep to make that room.

const (
	// measureEvery bounds how long a resting VM can grow unseen. What it takes meanwhile comes
	// out of the headroom, and then out of the part of the host that no VM may have.
	measureEvery = 100 * time.Millisecond
	restAfter    = time.Second
	// slack is how far a resting VM may grow, and sleepSlack how far while it is saved.
	slack, sleepSlack = 8 * mib, 64 * mib
	// maxEvicting bounds the sleepSlack that is given out with no room for it.
	maxEvicting = 4
	// evictionWait is how long the room of a sandbox that is being put to sleep is counted on.
	// Its guest may not answer, or its files may never fit the store.
	evictionWait = 30 * time.Second
)

// A resident is a sandbox that can rest.
type resident interface {
	// Footprint is the host's memory that its VM holds, or 0 if it has none.
	Footprint() int64
	Pause() (resume func())
	// Evict begins to put it to sleep, and reports whether it did. It does not if it is in use.
	Evict() bool
	// Open is false from then on, unless it fails to sleep.
	Open() bool
}

// residents lets the sandboxes of one runner rest.
type residents struct {
	capacity *capacity

	mu  sync.Mutex
	all map[*watched]bool
}

type watched struct {
	resident
	*reservation

	// The capacity's lock guards the rest. Above mark, the footprint has grown.
	mark            int64
	paused, evicted bool
	firstEvicted    time.Time
}

func (w *watched) overdue() bool { return time.Since(w.firstEvicted) > evictionWait }

func newResidents(c *capacity) *residents { return &residents{capacity: c, all: map[*watched]bool{}} }

func (rs *residents) add(box resident, r *reservation) (remove func()) {
	w := &watched{resident: box, reservation: r}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.all[w] = true
	return func() {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		delete(rs.all, w)
	}
}

func (rs *residents) list() []*watched {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.Collect(maps.Keys(rs.all))
}

// watch returns once ctx is done, and no VM is paused.
func (rs *residents) watch(ctx context.Context) {
	var pauses sync.WaitGroup
	defer pauses.Wait()
	for ; ctx.Err() == nil; sleep(ctx, measureEvery) {
		if rs.capacity.wakeAllIfRoomy() {
			continue
		}
		all := rs.list()
		// All are counted before any is given room, which the others may have taken already.
		outgrown := slices.DeleteFunc(slices.Clone(all), func(w *watched) bool { return !w.outgrown(w.Footprint()) })
		for _, w := range outgrown {
			if w.mustPause() {
				resume := w.Pause()
				pauses.Go(func() { w.resumeWithRoom(ctx, resume) })
			}
		}
		rs.capacity.makeRoom(all)
	}
}

// wakeAllIfRoomy spares a runner that is half empty from measuring anything.
func (c *capacity) wakeAllIfRoomy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	cost := c.used
	for r := range c.resting {
		cost += r.spare()
	}
	if cost > c.total/2 {
		return false
	}
	for r := range c.resting {
		r.countLocked(r.cost(r.grant))
	}
	return true
}

// outgrown takes in a measurement, and reports whether a resting VM has grown past what it counted for.
func (w *watched) outgrown(footprint int64) bool {
	c := w.capacity
	c.mu.Lock()
	defer c.mu.Unlock()
	switch resting := c.resting[w.reservation]; {
	case footprint == 0 || w.paused:
	case resting && footprint > w.counted:
		w.countLocked(footprint)
		return true
	case !resting && footprint > w.mark:
		w.mark, w.active = footprint+slack/2, time.Now()
	case time.Since(w.active) >= restAfter && footprint+2*slack <= w.counted && w.Open():
		w.mark = footprint + slack/2
		w.countLocked(footprint + slack)
		c.announceLocked()
	}
	return false
}

// mustPause ends the VM's rest if there is room.
func (w *watched) mustPause() bool {
	w.capacity.mu.Lock()
	defer w.capacity.mu.Unlock()
	w.paused = !w.wakeLocked()
	return w.paused
}

func (w *watched) resumeWithRoom(ctx context.Context, resume func()) {
	_ = w.AwaitRoom(ctx) // it fails only when the runner exits
	resume()
	w.capacity.mu.Lock()
	defer w.capacity.mu.Unlock()
	w.paused = false
}

// makeRoom puts sandboxes to sleep while VMs wait for more room than is on its way.
func (c *capacity) makeRoom(all []*watched) {
	c.mu.Lock()
	defer c.mu.Unlock()
	short := c.wanted + c.headroomLocked() - c.roomLocked()
	if c.wanted == 0 || short <= 0 || c.evictLocked(all, short) {
		c.stuckSince = time.Time{}
		return
	}
	if !c.stuckLocked() {
		c.stuckSince = time.Now()
		c.announceLocked()
	}
	c.endDeadlockLocked(all)
}

// evictLocked begins with those that have been idle for longest. It reports whether any is on its way to sleep.
func (c *capacity) evictLocked(all []*watched, short int64) bool {
	var idle []*watched
	evicting := 0
	for _, w := range all {
		w.evicted = w.evicted && !w.Open()
		switch {
		case w.released || w.waiters > 0 || w.paused || w.evicted && w.overdue():
		case w.evicted:
			short, evicting = short-w.counted, evicting+1
		case c.resting[w.reservation]:
			idle = append(idle, w)
		}
	}
	slices.SortFunc(idle, func(a, b *watched) int { return a.active.Compare(b.active) })
	for _, w := range idle {
		if short <= 0 || evicting >= maxEvicting || !w.Evict() {
			continue
		}
		w.evicted, w.firstEvicted = true, cmp.Or(w.firstEvicted, time.Now())
		if !w.overdue() {
			short, evicting = short-w.counted, evicting+1
		}
		w.countLocked(w.counted + sleepSlack)
	}
	return evicting > 0
}

// endDeadlockLocked lets one sandbox go on if all of them wait, since none that waits can be put to sleep.
// The headroom would have held it, but for what they took before they were paused. It is the one that needs
// least, and so is the same one if it comes to wait again.
func (c *capacity) endDeadlockLocked(all []*watched) {
	var waiting []*watched
	for _, w := range all {
		switch {
		case w.released || w.counted == 0: // it has no VM
		case c.resting[w.reservation] && (w.paused || w.waiters > 0):
			waiting = append(waiting, w)
		default:
			return
		}
	}
	if len(waiting) > 0 {
		w := slices.MinFunc(waiting, func(a, b *watched) int { return cmp.Compare(a.spare(), b.spare()) })
		w.countLocked(w.cost(w.grant))
		c.announceLocked()
	}
}
