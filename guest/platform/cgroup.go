package platform

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/agent"
	"github.com/rekindle-vm/rekindle/guest/internal/mount"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

const cgroupDir = "/sys/fs/cgroup"

// taskGroup is the cgroup of all commands. The init stays outside of it, and so
// outlives whatever they use up.
//
//	guest
//	├── init
//	└── task             the grant, the limits and the freezer
//	    └── visible      the task's /sys/fs/cgroup, which root may change
//	        ├── command-1
//	        └── docker   or whatever else the task makes
//
// Runtimes size their heaps by the limits that they see, and Node.js would never
// grow past a grant. So visible and its commands show the ceiling alone.
type taskGroup struct {
	cgroup
	parent, visible cgroup
	// ceiling is the most that commands may ever be granted, and hardLimit where they are killed.
	ceiling   int64
	hardLimit atomic.Int64
	// stirred gets a value when they have run into a limit, or one is about to start.
	stirred chan struct{}
	leaves  atomic.Int64
}

func newTaskGroup() (*taskGroup, error) {
	pinned, err := mount.Pin(cgroupDir)
	if err != nil {
		return nil, err
	}
	root := cgroup(pinned)
	g := &taskGroup{parent: root + "/guest", cgroup: root + "/guest/task", visible: root + "/guest/task/visible", stirred: make(chan struct{}, 1)}
	init := g.parent + "/init"
	if err := errors.Join(os.MkdirAll(string(g.visible), 0o755), os.Mkdir(string(init), 0o755)); err != nil {
		return nil, err
	}
	if err := errors.Join(g.visible.becomeRoot(), init.set("cgroup.procs", "1")); err != nil {
		return nil, err
	}
	controllers, err := root.read("cgroup.controllers")
	if err != nil {
		return nil, err
	}
	// Containers want them all. With cpu, a thousand busy processes also weigh as much as one against the init.
	all := "+" + strings.Join(strings.Fields(string(controllers)), " +")
	for _, c := range []cgroup{root, g.parent, g.cgroup} {
		if err := c.set("cgroup.subtree_control", all); err != nil {
			return nil, err
		}
	}
	for _, c := range []cgroup{g.cgroup, g.visible} {
		if err := c.set("memory.swap.max", "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return g, g.visible.set("cgroup.subtree_control", "+memory")
}

// becomeRoot moves the init here, and into a cgroup namespace that begins here. Its children inherit that.
func (c cgroup) becomeRoot() error {
	if err := c.set("cgroup.procs", "1"); err != nil {
		return err
	}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP, 0, 0); errno != 0 {
		return fmt.Errorf("make a cgroup namespace: %w", errno)
	}
	return nil
}

// size sets the limits, before any command runs.
func (g *taskGroup) size(ceiling, grant int64) error {
	g.ceiling = ceiling
	// Far below the kernel's own limits, which the init shares.
	pids := strconv.FormatInt(min(max(ceiling/(256<<10), 64), 16384), 10)
	return errors.Join(g.Limit(grant, grant == ceiling), g.set("pids.max", pids), g.visible.set("pids.max", pids), g.showCeiling(g.visible),
		os.Mkdir(string(g.leafPath(1)), 0o755)) // so that a template has it
}

func (g *taskGroup) leafPath(n int64) cgroup {
	return g.visible + cgroup("/command-"+strconv.FormatInt(n, 10))
}

func (g *taskGroup) showCeiling(c cgroup) error {
	return c.set("memory.max", strconv.FormatInt(g.ceiling, 10))
}

func (g *taskGroup) stir() {
	select {
	case g.stirred <- struct{}{}:
	default:
	}
}

// Idle implements [agent.Platform]. A loop device may yet write what a process has left in its cache.
func (g *taskGroup) Idle() bool { return g.empty() && !mayServeFiles() }

// Load implements [agent.Platform].
func (g *taskGroup) Load() (proto.Load, error) {
	cpu, cpuErr := g.read("cpu.stat")
	memory, memoryErr := g.read("memory.stat")
	shared := memory.get("shmem")
	return proto.Load{
		CPU: time.Duration(cpu.get("usage_usec")) * time.Microsecond, Memory: memory.get("anon") + shared, Cache: memory.get("file") - shared,
	}, errors.Join(cpuErr, memoryErr)
}

// leaf is the cgroup of one command.
type leaf struct {
	cgroup
	dir *os.File
}

func (g *taskGroup) newLeaf(oomGroup bool) (agent.Group, error) {
	// Files in /dev/shm outlive their writer. With no room and nobody to kill,
	// a new process would wait for memory forever, and the init for its exec.
	if now, err := g.pressure(); err != nil || g.hardLimit.Load()-now.pinned < 1<<20 {
		return nil, cmp.Or(err, errors.New("no memory is left to start a command"))
	}
	g.stir()
	l := leaf{cgroup: g.leafPath(g.leaves.Add(1))}
	err := os.MkdirAll(string(l.cgroup), 0o755)
	if err == nil {
		err = g.showCeiling(l.cgroup)
	}
	if err == nil && oomGroup {
		err = l.set("memory.oom.group", "1")
	}
	if err == nil {
		l.dir, err = os.Open(string(l.cgroup))
	}
	return l, err
}

func (l leaf) Enter(attr *syscall.SysProcAttr) error {
	attr.UseCgroupFD, attr.CgroupFD = true, int(l.dir.Fd())
	return nil
}

func (l leaf) Usage() (agent.Usage, error) {
	stat, statErr := l.read("memory.stat")
	events, eventsErr := l.read("memory.events")
	peak, peakErr := l.read("memory.peak")
	shared := stat.get("shmem")
	return agent.Usage{
		Held:     stat.get("anon") + shared,
		Kernel:   stat.get("kernel") + stat.get("sock"),
		Cache:    stat.get("file") - shared,
		Peak:     peak.number(),
		OOMKills: int(events.get("oom_kill")),
	}, errors.Join(statErr, eventsErr, peakErr)
}

func (l leaf) Kill() error {
	if err := l.set("cgroup.kill", "1"); err != nil {
		return err
	}
	if !l.await("populated", 0, maxPolls) {
		return errStuck
	}
	return nil
}

func (l leaf) Empty() bool { return l.empty() }

func (l leaf) Close() error { return errors.Join(l.dir.Close(), os.Remove(string(l.cgroup))) }

// cgroup is the path of a cgroup's folder.
type cgroup string

func (c cgroup) set(file, value string) error { return set(string(c)+"/"+file, value) }

func (c cgroup) read(file string) (counters, error) {
	data, err := os.ReadFile(string(c) + "/" + file)
	return counters(data), err
}

// event reads a value from cgroup.events. In a group that is gone, all are 0.
func (c cgroup) event(key string) int64 {
	events, _ := c.read("cgroup.events")
	return events.get(key)
}

func (c cgroup) empty() bool { return c.event("populated") == 0 }

// counters is a cgroup file: one number, or lines of a key and a number.
type counters string

func (c counters) get(key string) int64 {
	for line := range strings.Lines(string(c)) {
		if name, value, _ := strings.Cut(line, " "); name == key {
			return counters(value).number()
		}
	}
	return 0
}

func (c counters) number() int64 {
	n, _ := strconv.ParseInt(strings.TrimSpace(string(c)), 10, 64) // What is no number counts as 0.
	return n
}
