package agent

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// A command's memory is sampled often while it changes, and seldom while it
// rests, so that idle VMs cost their host little.
const (
	busySampling = 100 * time.Millisecond
	idleSampling = time.Second
)

// memoryWatch follows a command's memory, for its peak and its OOM kills.
type memoryWatch struct {
	*command

	last Usage
	// maxHeld and maxOther are the highest samples of held memory and of the rest.
	maxHeld, maxOther int64
	// reported counts the kills that were put down to children.
	reported int
}

// untilExit samples until the main process has ended.
func (m *memoryWatch) untilExit() syscall.WaitStatus {
	for interval := busySampling; ; {
		select {
		case status := <-m.exited:
			return status
		case <-time.After(interval):
		}
		before := m.last
		m.sample()
		if m.WatchMemory && m.last.Held != before.Held {
			warn("report memory", m.report.host.SendJSON(proto.KindMemory, m.last.Held))
		}
		// The kernel counts a kill just before it sends the signal, so only the
		// kills of the sample before have surely reached their victims.
		if !m.OOMGroup && before.OOMKills > m.reported && !dying(m.pid) {
			m.blameChildren(before.OOMKills)
		}
		interval = min(2*interval, idleSampling)
		if m.last != before {
			interval = busySampling
		}
	}
}

func (m *memoryWatch) sample() {
	usage, err := m.group.Usage()
	if err != nil {
		warn("sample memory", err)
		return
	}
	m.last = usage
	m.maxHeld = max(m.maxHeld, usage.Held)
	m.maxOther = max(m.maxOther, usage.Kernel+usage.Cache)
}

func (m *memoryWatch) blameChildren(kills int) {
	for ; m.reported < kills; m.reported++ {
		warn("report OOM", m.report.host.Send(proto.KindChildOOM, nil))
	}
}

// result says whether an OOM kill ended the command, and what its peak was.
func (m *memoryWatch) result(status syscall.WaitStatus) (oom bool, peak int64) {
	kernel := m.last.Kernel
	m.sample()
	kills := m.last.OOMKills
	if m.OOMGroup {
		oom = kills > 0
	} else {
		oom = kills > m.reported && status.Signal() == syscall.SIGKILL && !m.killed.Load()
		if oom {
			m.reported++
		}
		m.blameChildren(kills)
	}
	// Samples miss spikes, and the kernel's own peak includes the page cache.
	// By the time of a kill, that cache has been reclaimed.
	other := m.maxOther
	if kills > 0 {
		other = max(kernel, m.last.Kernel)
	}
	return oom, max(m.maxHeld, m.last.Peak-other)
}

// dying reports whether a process is gone, or has SIGKILL pending.
func dying(pid int) bool {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	if err != nil {
		return true
	}
	_, rest, _ := strings.Cut(string(status), "\nShdPnd:\t")
	mask, _, _ := strings.Cut(rest, "\n")
	pending, err := strconv.ParseUint(mask, 16, 64)
	return err == nil && pending&(1<<(syscall.SIGKILL-1)) != 0
}
