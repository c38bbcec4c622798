package platform

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// The OOM killer looks often while memory changes, and seldom while it rests. What
// outruns it meets the host's limit on the whole sandbox.
const (
	busyWatch = 10 * time.Millisecond
	idleWatch = 100 * time.Millisecond
)

// oomKiller is the OOM killer that gVisor lacks.
type oomKiller struct {
	limit atomic.Int64
	// stirred gets a value when memory has grown.
	stirred chan struct{}
	// own is what the init held before any command ran.
	own int64

	mu     sync.Mutex
	groups map[uint64]*markedGroup
	marks  uint64
}

func newOOMKiller(limit int64) (k *oomKiller, err error) {
	k = &oomKiller{stirred: make(chan struct{}, 1), groups: map[uint64]*markedGroup{}}
	k.limit.Store(limit)
	k.own, err = k.held()
	return k, err
}

func (k *oomKiller) newGroup(oomGroup bool) *markedGroup {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.marks++
	g := &markedGroup{oomKiller: k, mark: firstMark + k.marks, oomGroup: oomGroup}
	k.groups[g.mark] = g
	return g
}

// held is the anonymous and shared memory of all commands.
func (k *oomKiller) held() (int64, error) {
	info, err := os.ReadFile("/proc/meminfo")
	kib := counters(strings.ReplaceAll(string(info), " kB", "")).get("AnonPages:")
	return max(kib<<10-k.own, 0), err
}

// watch returns only if it fails.
func (k *oomKiller) watch() error {
	for last, interval := int64(0), busyWatch; ; time.Sleep(interval) {
		held, err := k.held()
		if err != nil {
			return err
		}
		limit := k.limit.Load()
		if k.record(min(held, limit)); held > limit {
			k.killLargest()
		} else if held > last && len(k.stirred) == 0 {
			k.stirred <- struct{}{}
		}
		interval = min(2*interval, idleWatch)
		if held != last {
			interval = busyWatch
		}
		last = held
	}
}

// record charges every group with the whole, since gVisor keeps no finer account.
func (k *oomKiller) record(held int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, g := range k.groups {
		g.usage.Held, g.usage.Peak = held, max(g.usage.Peak, held)
	}
}

// killLargest returns once the victim has let go of its memory.
func (k *oomKiller) killLargest() {
	all := processes()
	if len(all) == 0 {
		return
	}
	victim := slices.MaxFunc(all, func(a, b member) int { return cmp.Compare(a.pages, b.pages) })
	k.mu.Lock()
	g := k.groups[victim.mark]
	if g != nil {
		g.usage.OOMKills++
	}
	k.mu.Unlock()

	if g != nil && g.oomGroup {
		g.signal(unix.SIGKILL)
	}
	alive := func(m member) bool { return m.pid == victim.pid }
	for range maxPolls {
		if unix.Kill(victim.pid, unix.SIGKILL) != nil || !slices.ContainsFunc(processes(), alive) {
			break
		}
		time.Sleep(pollInterval)
	}
	// gVisor gives freed pages back a little later.
	time.Sleep(idleWatch)
}
