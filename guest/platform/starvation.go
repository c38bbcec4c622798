package platform

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The kernel kills for memory only when it can reclaim nothing, and without
// swap it can always reclaim one thing: the task's own code. A task at its limit
// may so spend minutes reading the same pages back, one instruction at a time.
// The init notices that, and has the kernel make the kill that is overdue.
const (
	starvationSampling = 100 * time.Millisecond
	// A task is starved once it has had almost no room, and waited for its code,
	// in this many samples, and has meanwhile read back this many bytes in this
	// many faults.
	starvedSamples = 5
	starvedRefault = 16 << 20
	starvedFaults  = 64
	// On a slow host a starved task has samples with no fault. This many in a row mean that it has recovered.
	calmSamples = 20
)

// pressure is a sample of the task's memory.
type pressure struct {
	// pinned is the bytes that cannot be reclaimed.
	pinned int64
	// refaulted is the bytes ever read again after being evicted, and
	// majorFaults how often a process had to wait for a mapped page.
	refaulted, majorFaults int64
}

func (g *taskGroup) pressure() (pressure, error) {
	stat, err := g.read("memory.stat")
	return pressure{
		pinned:      stat.get("anon") + stat.get("shmem") + stat.get("kernel") - stat.get("slab_reclaimable"),
		refaulted:   stat.get("workingset_refault_file") * int64(os.Getpagesize()),
		majorFaults: stat.get("pgmajfault"),
	}, err
}

// thrashedSince reports whether processes have often waited for mapped pages that had been evicted.
func (p pressure) thrashedSince(before pressure) bool {
	return p.refaulted-before.refaulted >= starvedRefault && p.majorFaults-before.majorFaults >= starvedFaults
}

// starvation judges a series of samples.
type starvation struct {
	limit int64
	// first is the sample before the current run of bad ones, bad their number,
	// and calm the number since the last.
	first, last pressure
	bad, calm   int
}

// observe reports whether the task is starved. One that merely reads more than
// its cache holds is not: it has room left, or waits for no mapped page.
func (s *starvation) observe(now pressure) bool {
	cramped := s.limit-now.pinned < min(s.limit/16, 16<<20)
	if s.calm++; cramped && now.majorFaults > s.last.majorFaults {
		s.bad, s.calm = s.bad+1, 0
	} else if !cramped || s.bad == 0 || s.calm >= calmSamples {
		s.first, s.bad = now, 0
	}
	s.last = now
	return s.bad >= starvedSamples && now.thrashedSince(s.first)
}

// endStarvation runs for the life of the guest, and sleeps while the task stays
// below its limit.
func (g *taskGroup) endStarvation() error {
	file, err := os.Open(string(g.cgroup) + "/memory.events")
	if err != nil {
		return err
	}
	events, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var watch starvation
	for {
		if err := awaitChange(events); err != nil {
			return err
		}
		g.stir()
		now, err := g.pressure()
		if err != nil {
			return err
		}
		if watch.limit = g.hardLimit.Load(); watch.observe(now) {
			if err := g.provokeOOM(now.pinned); err != nil {
				return fmt.Errorf("provoke an OOM kill: %w", err)
			}
			watch.first, watch.bad = now, 0
		}
		time.Sleep(starvationSampling)
	}
}

// awaitChange returns once a cgroup file has changed since the last call. It waits in
// the runtime's poller, since a system call that blocks holds up the other goroutines.
func awaitChange(file syscall.RawConn) error {
	var readErr error
	waitErr := file.Read(func(fd uintptr) (changed bool) {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}, 0); n <= 0 {
			return false
		}
		_, readErr = unix.Pread(int(fd), make([]byte, 256), 0) // Only reading clears the event.
		return true
	})
	return errors.Join(waitErr, readErr)
}

// provokeOOM lowers the limit, for a moment, below what the task cannot give
// back. The kernel then picks its victim and counts the kill as for any other.
func (g *taskGroup) provokeOOM(pinned int64) error {
	const margin = 1 << 20
	return errors.Join(g.limit(max(pinned-margin, 0)), g.limit(g.hardLimit.Load()))
}

func (g *taskGroup) limit(bytes int64) error {
	return g.set("memory.max", strconv.FormatInt(bytes, 10))
}
