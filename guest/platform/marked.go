package platform

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/agent"
)

// markedGroup is a command and its descendants, where there are no cgroups. They are
// known by a mark that they all inherit, even those that leave their session:
// the value of a resource limit that has no effect.
type markedGroup struct {
	oomKiller *oomKiller
	mark      uint64
	oomGroup  bool
	// usage is guarded by the OOM killer's lock.
	usage agent.Usage
}

const (
	markLimit = unix.RLIMIT_RSS
	// firstMark is a limit so high that a program which reads it sees none.
	firstMark = 1 << 62
)

func (g *markedGroup) Enter(*syscall.SysProcAttr) error {
	return unix.Setrlimit(markLimit, &unix.Rlimit{Cur: g.mark, Max: unix.RLIM_INFINITY})
}

func (g *markedGroup) Usage() (agent.Usage, error) {
	g.oomKiller.mu.Lock()
	defer g.oomKiller.mu.Unlock()
	return g.usage, nil
}

func (g *markedGroup) Kill() error {
	for range maxPolls {
		if g.signal(unix.SIGKILL) == 0 {
			return nil
		}
		time.Sleep(pollInterval)
	}
	return errStuck
}

func (g *markedGroup) Empty() bool { return g.signal(0) == 0 }

func (g *markedGroup) Close() error {
	g.oomKiller.mu.Lock()
	defer g.oomKiller.mu.Unlock()
	delete(g.oomKiller.groups, g.mark)
	return nil
}

// signal signals each member, and counts them.
func (g *markedGroup) signal(sig unix.Signal) (members int) {
	for _, p := range processes() {
		if p.mark == g.mark && unix.Kill(p.pid, sig) == nil {
			members++
		}
	}
	return members
}

type member struct {
	pid  int
	mark uint64
	// pages is its resident size.
	pages int64
}

// processes lists all that live, but for the init. It skips those that end meanwhile.
func processes() []member {
	var found []member
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == 1 {
			continue
		}
		statm, _ := os.ReadFile("/proc/" + entry.Name() + "/statm")
		sizes := strings.Fields(string(statm))
		var limit unix.Rlimit
		// A zombie has no address space.
		if len(sizes) > 1 && sizes[0] != "0" && unix.Prlimit(pid, markLimit, nil, &limit) == nil {
			found = append(found, member{pid, limit.Cur, counters(sizes[1]).number()})
		}
	}
	return found
}
