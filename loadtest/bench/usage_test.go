package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// pss is the proportional set size of some processes, in MiB. One that has ended counts as nothing.
func pss(pids ...int) (mib float64) {
	for _, pid := range pids {
		rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		_, rest, _ := strings.Cut(string(rollup), "\nPss:")
		var kib float64
		if _, err := fmt.Sscan(rest, &kib); err == nil {
			mib += kib / 1024
		}
	}
	return mib
}

// availableMemory is what the host could give out now, in MiB.
func availableMemory() (mib float64) {
	info, _ := os.ReadFile("/proc/meminfo")
	_, rest, _ := strings.Cut(string(info), "\nMemAvailable:")
	_, _ = fmt.Sscan(rest, &mib) // A host that does not say has none.
	return mib / 1024
}

// cpuTime is how much some processes have used.
func cpuTime(pids ...int) (total time.Duration) {
	const tick, userTime, systemTime = 10 * time.Millisecond, 11, 12
	for _, pid := range pids {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			continue
		}
		fields := strings.Fields(string(stat)[strings.LastIndexByte(string(stat), ')')+1:])
		for _, field := range []int{userTime, systemTime} {
			ticks, _ := strconv.Atoi(fields[field]) // The kernel wrote it.
			total += time.Duration(ticks) * tick
		}
	}
	return total
}

// idleCores is how many cores some processes keep busy over the next while.
func idleCores(pids ...int) float64 {
	before := cpuTime(pids...)
	time.Sleep(settling)
	return float64(cpuTime(pids...)-before) / float64(settling)
}
