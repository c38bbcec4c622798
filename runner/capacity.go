package runner

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
	"github.com/rekindle-vm/rekindle/schemas"
)

// capacity accounts for a runner's memory and VMs, for tasks and sandboxes alike.
type capacity struct {
	// perVM is the most memory that one VM may have, and total what all may have together.
	// They differ if the runner overcommits.
	perVM, total int64
	maxVMs       int
	// available returns the host's free memory. It is nil unless the runner overcommits.
	available func() int64
	// freed wakes the claim loop, and resized the heartbeat.
	freed, resized chan struct{}

	mu   sync.Mutex
	used int64
	vms  int
	// wanted is what running VMs are waiting for. New work gets only what that leaves.
	wanted int64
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
		perVM: int64(cfg.Memory), total: int64(cfg.Memory), maxVMs: cfg.MaxVMs,
		freed: make(chan struct{}, 1), resized: make(chan struct{}, 1), changed: make(chan struct{}),
	}
	if cfg.Overcommit > 1 {
		c.total, c.available = int64(float64(cfg.Memory)*cfg.Overcommit), availableMemory
	}
	return c
}

func (c *capacity) fits(memory int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fitsLocked(memory)
}

// likelyToFit is how many more VMs of the latest size would fit, and at least one.
func (c *capacity) likelyToFit() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(min(c.maxVMs-c.vms, int(c.freeLocked()/cmp.Or(c.last, c.perVM))), 1)
}

func (c *capacity) fitsLocked(memory int64) bool {
	return !c.diskFull && c.vms < c.maxVMs && memory <= c.freeLocked()
}

// freeLocked is the memory that one more VM could have.
func (c *capacity) freeLocked() int64 { return max(min(c.perVM, c.roomLocked()-c.wanted), 0) }

// roomLocked is the memory that no VM has been granted.
func (c *capacity) roomLocked() int64 {
	room := c.total - c.used
	if c.available != nil && c.vms > 0 {
		room = min(room, c.available())
	}
	return max(room, 0)
}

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
	return c.reserveLocked(grant, ceiling)
}

// reserveUnlessBlocked is reserve for callers other than the claim loop.
func (c *capacity) reserveUnlessBlocked(grant, ceiling int64) *reservation {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.blocked {
		return nil
	}
	return c.reserveLocked(grant, ceiling)
}

func (c *capacity) reserveLocked(grant, ceiling int64) *reservation {
	if !c.fitsLocked(grant) {
		return nil
	}
	r := &reservation{capacity: c, grant: grant, ceiling: max(ceiling, grant)}
	c.used, c.vms, c.last = c.used+r.cost(grant), c.vms+1, grant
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

// usage is the memory that another task could have, and the VMs in use.
func (c *capacity) usage() (free int64, vms int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.blocked || c.diskFull {
		return 0, c.vms
	}
	return c.freeLocked(), c.vms
}

// notify wakes whoever waits on a channel with a buffer of one.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

const (
	minTaskMemory = int64(16 * schemas.MiB)
	// typicalTask decides how a host's memory is split between tasks and overhead.
	typicalTask   = int64(512 * schemas.MiB)
	minDefaultVMs = 3
)

var typicalOverhead = driver.Overhead(typicalTask, 4*typicalTask)

// defaultLimits fills in whichever of a runner's limits is zero, so that the most tasks
// and the most VMs together stay within nine tenths of the host.
func defaultLimits(host int64, memory schemas.Size, maxVMs int) (schemas.Size, int) {
	usable := host / 10 * 9
	overhead := typicalOverhead
	if maxVMs == 0 && memory == 0 {
		maxVMs = max(int(usable/(typicalTask+overhead)), minDefaultVMs)
	} else if maxVMs == 0 {
		maxVMs = max(int(min((usable-int64(memory))/overhead, int64(memory)/minTaskMemory)), minDefaultVMs)
	}
	if memory == 0 {
		memory = schemas.Size(max(usable-int64(maxVMs)*overhead, usable/2)) / schemas.MiB * schemas.MiB
	}
	return memory, maxVMs
}

// hostMemory is the machine's memory, or the limit of a container or a unit if that is lower.
func hostMemory() (int64, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return 0, err
	}
	total := int64(info.Totalram) * int64(info.Unit)
	if own, err := cgroup.Of(os.Getpid()); err == nil {
		total = min(total, own.Limit())
	}
	return total, nil
}

// availableMemory is what the host could give out now, without swapping.
func availableMemory() int64 {
	text, _ := os.ReadFile("/proc/meminfo") // a host that does not say has nothing to spare
	_, rest, _ := strings.Cut(string(text), "MemAvailable:")
	number, _, _ := strings.Cut(rest, "kB")
	kib, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
	return kib << 10
}
