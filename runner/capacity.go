package runner

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/schemas"
)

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
