package runner

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	minTaskMemory = 16 * mib
	// typicalTask is the one whose overhead the default limit on VMs allows for.
	typicalTask   = 512 * mib
	minDefaultVMs = 3
	// minKept is the least memory that VMs leave to the runner and the rest of the host.
	minKept = 512 * mib
)

// usableMemory is the part of a host's memory that its VMs may hold.
func usableMemory(host int64) int64 { return max(host-max(host/10, minKept), host/2) / mib * mib }

// defaultMaxVMs is how many VMs' overhead fits beside grants of that much memory.
func defaultMaxVMs(usable int64, memory schemas.Size) int {
	fit := (usable - int64(memory)) / driver.Overhead(typicalTask, 4*typicalTask)
	return max(int(min(fit, int64(memory)/minTaskMemory)), minDefaultVMs)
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
