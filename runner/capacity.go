package runner

import (
	"cmp"
	"sort"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/schemas"
)

const mib = int64(schemas.MiB)

// capacity accounts for a runner's memory and VMs, for tasks and sandboxes alike.
type capacity struct {
	// perVM is the largest grant that one VM may have, and total the most that all may cost together.
	perVM, total int64
	// ofHost says that total is the host's memory. A VM then costs its overhead too, and may rest.
	// Otherwise it bounds only grants.
	ofHost bool
	maxVMs int
	// available returns the host's free memory. It is nil unless the runner overcommits.
	available func() int64
	// freed wakes the claim loop, and resized the heartbeat.
	freed, resized chan struct{}

	mu sync.Mutex
	// used is what all VMs count for, and byTasks the part of it that cannot be put to sleep.
	used, byTasks int64
	vms           int
	// resting are the VMs that count for less than they cost.
	resting map[*reservation]bool
	// wanted is what running VMs are waiting for. New work gets only what that leaves.
	wanted int64
	// stuckSince is when they began to wait with no sandbox on its way to sleep, or else zero.
	stuckSince time.Time
	// leaving is the VM that makes room for them, if one does.
	leaving *reservation
	// changed is closed and replaced when they should look again.
	changed chan struct{}
	// last is the memory of the latest reservation.
	last int64
	// blocked is set while the claim loop waits for a large task to fit. Nothing else may start meanwhile.
	blocked bool
	// diskFull refuses every reservation, since every VM would fail.
	diskFull bool
}

func newCapacity(cfg Config) *capacity {
	c := &capacity{
		perVM: int64(cfg.Memory), total: int64(cmp.Or(cfg.Memory, cfg.HostMemory)), ofHost: cfg.Memory == 0, maxVMs: cfg.MaxVMs,
		freed: make(chan struct{}, 1), resized: make(chan struct{}, 1), changed: make(chan struct{}), resting: map[*reservation]bool{},
	}
	if c.ofHost {
		c.perVM = max(largest(c.total, func(grant int64) bool { return grant+driver.Overhead(grant, grant) <= c.total }), minTaskMemory)
	}
	if cfg.Overcommit > 1 {
		c.total, c.available = int64(float64(c.total)*cfg.Overcommit), availableMemory
	}
	return c
}

// largest returns the largest grant up to a limit that fits, or 0. Below the limit, it is whole MiB.
func largest(limit int64, fits func(grant int64) bool) int64 {
	if fits(limit) {
		return limit
	}
	return mib * int64(sort.Search(int(limit/mib), func(i int) bool { return !fits(int64(i+1) * mib) }))
}

// cost is what a VM counts for unless it rests. One always fits an empty runner.
func (c *capacity) cost(grant, ceiling int64) int64 {
	if c.ofHost {
		return min(grant+driver.Overhead(grant, ceiling), c.total)
	}
	// A guest's kernel needs up to 1/32 of the ceiling, of which the limit on VMs allows for a typical task's.
	return min(grant+max(ceiling-4*typicalTask, 0)/32, c.perVM)
}

func (c *capacity) fits(memory int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fitsLocked(memory, memory)
}

// likelyToFit is how many more VMs of the latest size would fit, and at least one.
func (c *capacity) likelyToFit() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(c.slotsLocked(cmp.Or(c.last, c.perVM)), 1)
}

// slotsLocked is how many more VMs with some grant would fit.
func (c *capacity) slotsLocked(grant int64) int {
	return min(c.maxVMs-c.vms, int(c.freeLocked()/c.cost(grant, grant)))
}

func (c *capacity) fitsLocked(grant, ceiling int64) bool {
	needed := grant
	if c.ofHost {
		needed = c.cost(grant, ceiling)
	}
	return c.acceptsLocked(grant) && needed <= c.freeLocked()
}

func (c *capacity) acceptsLocked(grant int64) bool {
	return !c.diskFull && c.vms < c.maxVMs && grant <= c.perVM
}

// freeLocked is the room for new work.
func (c *capacity) freeLocked() int64 { return max(c.roomLocked()-c.headroomLocked()-c.wanted, 0) }

// roomLocked is the memory that no VM counts for.
func (c *capacity) roomLocked() int64 {
	room := c.total - c.used
	if c.available != nil && c.vms > 0 {
		room = min(room, c.available())
	}
	return max(room, 0)
}

// headroomLocked is the room that is kept for the VMs that rest. It lets any one of them
// go on, so none waits for a long task to end, and as a rule several at once.
func (c *capacity) headroomLocked() int64 {
	var all, most int64
	for r := range c.resting {
		all, most = all+r.spare(), max(most, r.spare())
	}
	return max(min(all, c.total/16), most)
}

func (c *capacity) stuckLocked() bool { return !c.stuckSince.IsZero() }

// announceLocked wakes all who wait for room.
func (c *capacity) announceLocked() {
	close(c.changed)
	c.changed = make(chan struct{})
	notify(c.freed)
}

// reserve takes a first grant for one VM that may grow to a ceiling. It returns nil if that does not fit.
func (c *capacity) reserve(grant, ceiling int64) *reservation {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reserveLocked(&reservation{capacity: c, grant: grant, ceiling: max(ceiling, grant)})
}

// reserveSandbox is reserve for callers other than the claim loop. If it may displace
// other sandboxes, and they hold enough, it gets a reservation of nothing, which waits for room.
func (c *capacity) reserveSandbox(grant, ceiling int64, displace bool) *reservation {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.blocked {
		return nil
	}
	r := &reservation{capacity: c, grant: grant, ceiling: max(ceiling, grant), isSandbox: true}
	if c.reserveLocked(r) != nil {
		return r
	}
	if displace && c.acceptsLocked(grant) && r.cost(grant) <= c.total-c.byTasks {
		return c.addLocked(r, 0)
	}
	return nil
}

func (c *capacity) reserveLocked(r *reservation) *reservation {
	if !c.fitsLocked(r.grant, r.ceiling) {
		return nil
	}
	return c.addLocked(r, r.cost(r.grant))
}

func (c *capacity) addLocked(r *reservation, counted int64) *reservation {
	r.countLocked(counted)
	c.vms, c.last = c.vms+1, r.grant
	return r
}

func (c *capacity) setBlocked(blocked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blocked = blocked
}

// setDiskFull reports whether the value has changed.
func (c *capacity) setDiskFull(full bool) (changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if changed, c.diskFull = c.diskFull != full, full; changed {
		notify(c.freed)
	}
	return changed
}

// usage is the grant that another task could have, the VMs in use, and the most that there could be just now.
func (c *capacity) usage() (free int64, vms, maxVMs int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	room := c.freeLocked()
	free, maxVMs = min(c.perVM, room), c.maxVMs
	if c.ofHost {
		free = largest(c.perVM, func(grant int64) bool { return c.cost(grant, min(4*grant, c.perVM)) <= room })
		maxVMs = c.vms + c.slotsLocked(minTaskMemory)
	}
	if c.blocked || c.diskFull {
		free = 0
	}
	return free, c.vms, maxVMs
}

// notify wakes whoever waits on a channel with a buffer of one.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
