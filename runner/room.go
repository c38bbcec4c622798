package runner

import "sync"

// room accounts for a runner's memory and VM slots. Only the claim loop takes
// from it, so room that the loop has seen free stays free until the loop takes it.
type room struct {
	memory int64
	slots  int
	// freed wakes the claim loop.
	freed chan struct{}

	mu      sync.Mutex
	used    int64
	vms     int
	holding bool
}

func newRoom(memory int64, slots int) *room {
	return &room{memory: memory, slots: slots, freed: make(chan struct{}, 1)}
}

func (r *room) fits(memory int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.vms < r.slots && r.used+memory <= r.memory
}

func (r *room) take(memory int64) (release func()) {
	r.add(memory, 1)
	return sync.OnceFunc(func() {
		r.add(-memory, -1)
		poke(r.freed)
	})
}

func (r *room) add(memory int64, vms int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used += memory
	r.vms += vms
}

// hold marks all free memory as spoken for, by a task that needs more still.
func (r *room) hold(holding bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holding = holding
}

// usage is the memory that another task could have, and the VMs in use.
func (r *room) usage() (free int64, vms int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holding {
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
