package runner

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/schemas"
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

const (
	smallestTask = int64(16 * schemas.MiB)
	// typicalTask decides how a host's memory is split between tasks and overhead.
	typicalTask = int64(512 * schemas.MiB)
	fewestVMs   = 4 // by default
)

// fit fills in whichever of a runner's limits is zero, so that the most tasks
// and the most VMs together stay within nine tenths of the host.
func fit(host int64, memory schemas.Size, maxVMs int) (schemas.Size, int) {
	usable := host / 10 * 9
	perVM := driver.Overhead(typicalTask)
	if maxVMs == 0 && memory == 0 {
		maxVMs = max(int(usable/(typicalTask+perVM)), fewestVMs)
	} else if maxVMs == 0 {
		maxVMs = max(int(min((usable-int64(memory))/perVM, int64(memory)/smallestTask)), fewestVMs)
	}
	if memory == 0 {
		memory = schemas.Size(max(usable-int64(maxVMs)*perVM, usable/2)) / schemas.MiB * schemas.MiB
	}
	return memory, maxVMs
}

// hostMemory is the machine's memory, or a container's limit if that is lower.
func hostMemory() (int64, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return 0, err
	}
	total := int64(info.Totalram) * int64(info.Unit)
	for _, path := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(path) // absent outside a container, and "max" with no limit
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			total = min(total, limit)
		}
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
