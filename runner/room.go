package runner

import "sync"

// room accounts for a runner's memory and VM slots, for tasks and sandboxes alike.
type room struct {
	memory int64
	slots  int
	// freed wakes the claim loop.
	freed chan struct{}

	mu      sync.Mutex
	used    int64
	vms     int
	holding bool
	// diskFull shuts the room, since every VM would fail.
	diskFull bool
}

func newRoom(memory int64, slots int) *room {
	return &room{memory: memory, slots: slots, freed: make(chan struct{}, 1)}
}

func (r *room) fits(memory int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.has(memory)
}

func (r *room) has(memory int64) bool {
	return !r.diskFull && r.vms < r.slots && r.used+memory <= r.memory
}

// take returns nil if there is no room. Its release can be repeated.
func (r *room) take(memory int64) (release func()) { return r.takeIf(memory, true) }

// takeUnheld is take for all but the claim loop, which may be holding the room.
func (r *room) takeUnheld(memory int64) (release func()) { return r.takeIf(memory, false) }

func (r *room) takeIf(memory int64, holder bool) (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.has(memory) || r.holding && !holder {
		return nil
	}
	r.used, r.vms = r.used+memory, r.vms+1
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.used, r.vms = r.used-memory, r.vms-1
		poke(r.freed)
	})
}

// hold marks all free memory as spoken for, by a task that needs more still.
func (r *room) hold(holding bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holding = holding
}

// setDiskFull reports whether that is news.
func (r *room) setDiskFull(full bool) (changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if changed, r.diskFull = r.diskFull != full, full; changed {
		poke(r.freed)
	}
	return changed
}

// usage is the memory that another task could have, and the VMs in use.
func (r *room) usage() (free int64, vms int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holding || r.diskFull {
		return 0, r.vms
	}
	return r.memory - r.used, r.vms
}

// poke wakes whoever waits on a channel with a buffer of one.
func poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
