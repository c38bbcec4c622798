package platform

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"sync"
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
	limit int64
	// own is what the init held before any command ran.
	own int64

	mu       sync.Mutex
	families map[uint64]*family
	marks    uint64
}

func newOOMKiller(limit int64) (w *oomKiller, err error) {
	w = &oomKiller{limit: limit, families: map[uint64]*family{}}
	w.own, err = w.held()
	return w, err
}

func (w *oomKiller) newFamily(oomGroup bool) *family {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.marks++
	f := &family{oomKiller: w, mark: firstMark + w.marks, oomGroup: oomGroup}
	w.families[f.mark] = f
	return f
}

// held is the anonymous and shared memory of all commands.
func (w *oomKiller) held() (int64, error) {
	info, err := os.ReadFile("/proc/meminfo")
	kib := counters(strings.ReplaceAll(string(info), " kB", "")).get("AnonPages:")
	return max(kib<<10-w.own, 0), err
}

// watch returns only if it fails.
func (w *oomKiller) watch() error {
	for last, interval := int64(0), busyWatch; ; time.Sleep(interval) {
		held, err := w.held()
		if err != nil {
			return err
		}
		w.record(min(held, w.limit))
		if held > w.limit {
			w.killLargest()
		}
		interval = min(2*interval, idleWatch)
		if held != last {
			interval = busyWatch
		}
		last = held
	}
}

// record charges every family with the whole, since gVisor keeps no finer account.
func (w *oomKiller) record(held int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, f := range w.families {
		f.usage.Held, f.usage.Peak = held, max(f.usage.Peak, held)
	}
}

// killLargest returns once the victim has let go of its memory.
func (w *oomKiller) killLargest() {
	all := processes()
	if len(all) == 0 {
		return
	}
	victim := slices.MaxFunc(all, func(a, b member) int { return cmp.Compare(a.pages, b.pages) })
	w.mu.Lock()
	f := w.families[victim.mark]
	if f != nil {
		f.usage.OOMKills++
	}
	w.mu.Unlock()

	if f != nil && f.oomGroup {
		f.signal(unix.SIGKILL)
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
