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
type taskGroup struct {
	cgroup
	// parent holds the init too.
	parent cgroup
	// ceiling is the most that commands may ever be granted, and hardLimit where they are killed.
	ceiling   int64
	hardLimit atomic.Int64
	// stirred gets a value when they have run into a limit.
	stirred chan struct{}
	leaves  atomic.Int64
}

func newTaskGroup() (*taskGroup, error) {
	pinned, err := mount.Pin(cgroupDir)
	if err != nil {
		return nil, err
	}
	root := cgroup(pinned)
	g := &taskGroup{parent: root + "/guest", cgroup: root + "/guest/task", stirred: make(chan struct{}, 1)}
	init := g.parent + "/init"
	if err := errors.Join(os.MkdirAll(string(g.cgroup), 0o755), os.Mkdir(string(init), 0o755)); err != nil {
		return nil, err
	}
	for _, c := range []cgroup{root, g.parent} {
		// With the cpu controller, a thousand busy processes weigh as much as one
		// against the init. A kernel without it is merely less fair.
		_ = c.set("cgroup.subtree_control", "+cpu")
		if err := c.set("cgroup.subtree_control", "+memory +pids"); err != nil {
			return nil, err
		}
	}
	if err := init.set("cgroup.procs", "1"); err != nil {
		return nil, err
	}
	if err := g.set("memory.swap.max", "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return g, g.set("cgroup.subtree_control", "+memory")
}

// size sets the limits, before any command runs.
func (g *taskGroup) size(ceiling, grant int64) error {
	g.ceiling = ceiling
	// Far below the kernel's own limits, which the init shares.
	pids := min(max(ceiling/(256<<10), 64), 16384)
	return errors.Join(g.Limit(grant, grant == ceiling), g.set("pids.max", strconv.FormatInt(pids, 10)))
}

// Freeze implements [agent.Platform].
func (g *taskGroup) Freeze(frozen bool) error {
	if !frozen {
		return g.set("cgroup.freeze", "0")
	}
	if err := g.set("cgroup.freeze", "1"); err != nil {
		return err
	}
	if err := g.await("frozen", 1); err != nil {
		return fmt.Errorf("freeze the task: %w", err)
	}
	return nil
}

// frozen runs f while no command runs.
func (g *taskGroup) frozen(f func() error) (err error) {
	if err = g.Freeze(true); err == nil {
		err = f()
	}
	return errors.Join(err, g.Freeze(false))
}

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
	l := leaf{cgroup: g.cgroup + cgroup("/command-"+strconv.FormatInt(g.leaves.Add(1), 10))}
	err := os.Mkdir(string(l.cgroup), 0o755)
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
	// As in a container, runtimes then look for their limit in /sys/fs/cgroup itself.
	attr.Unshareflags |= unix.CLONE_NEWCGROUP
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
	return l.await("populated", 0)
}

func (l leaf) Empty() bool {
	events, _ := l.read("cgroup.events") // A group that is gone is empty.
	return events.get("populated") == 0
}

func (l leaf) Close() error { return errors.Join(l.dir.Close(), os.Remove(string(l.cgroup))) }

// cgroup is the path of a cgroup's folder.
type cgroup string

func (c cgroup) set(file, value string) error { return set(string(c)+"/"+file, value) }

func (c cgroup) read(file string) (counters, error) {
	data, err := os.ReadFile(string(c) + "/" + file)
	return counters(data), err
}

// await waits for a value in cgroup.events. It polls, since the kernel holds
// back notifications for longer than most of these waits take.
func (c cgroup) await(key string, want int64) error {
	for i := range maxPolls {
		events, err := c.read("cgroup.events")
		if err != nil || events.get(key) == want {
			return err
		}
		time.Sleep(min(time.Duration(i+1)*100*time.Microsecond, pollInterval))
	}
	return errors.New("a process is stuck in the kernel")
}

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
