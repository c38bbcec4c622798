package runner

import (
	"cmp"
	"sync"
)

// room accounts for a runner's memory and VM slots, for tasks and sandboxes alike.
type room struct {
	// memory is the most that one VM may have, and promisable what all may have together.
	memory, promisable int64
	slots              int
	// available is what the host has to spare at the moment. It is nil unless
	// more is promised than there is.
	available func() int64
	// freed wakes the claim loop.
	freed chan struct{}

	mu   sync.Mutex
	used int64
	vms  int
	// last is what the latest VM took.
	last    int64
	holding bool
	// diskFull shuts the room, since every VM would fail.
	diskFull bool
}

func newRoom(cfg Config) *room {
	r := &room{memory: int64(cfg.Memory), promisable: int64(cfg.Memory), slots: cfg.MaxVMs, freed: make(chan struct{}, 1)}
	if cfg.Overcommit > 1 {
		r.promisable, r.available = int64(float64(cfg.Memory)*cfg.Overcommit), availableMemory
	}
	return r
}

func (r *room) fits(memory int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.has(memory)
}

// likelyToFit is how many more VMs like the latest there is room for, and at least one.
func (r *room) likelyToFit() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(min(r.slots-r.vms, int(r.free()/cmp.Or(r.last, r.memory))), 1)
}

func (r *room) has(memory int64) bool {
	return !r.diskFull && r.vms < r.slots && memory <= r.free()
}

// free is the memory that one more VM could have.
func (r *room) free() int64 {
	free := min(r.memory, r.promisable-r.used)
	if r.available != nil && r.vms > 0 {
		free = min(free, r.available())
	}
	return free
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
	r.used, r.vms, r.last = r.used+memory, r.vms+1, memory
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
	return r.free(), r.vms
}

// poke wakes whoever waits on a channel with a buffer of one.
func poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
