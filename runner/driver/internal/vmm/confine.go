package vmm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

// oomScoreAdj makes a host that runs out of memory lose a machine, whose task
// resumes, rather than the runner with all its machines.
const oomScoreAdj = "900"

// groupName holds the id of the process that owns a cgroup, and the name of its run folder.
const groupName = "rekindle-%d-%s"

// newCgroup makes the monitor's cgroup. It returns nil where the runner may not.
func (d *RunDir) newCgroup(limit int64) (*cgroup.Group, error) {
	parent, err := cgroup.Parent()
	if err != nil {
		return nil, nil
	}
	g, err := d.makeGroup(parent, cgroupLink)
	if err != nil {
		return nil, err
	}
	return &g, g.SetLimit(limit)
}

// NewFreezer returns a cgroup that can freeze the monitor and all that it starts. It is called before Start.
func (d *RunDir) NewFreezer() (cgroup.Group, error) {
	parent, err := cgroup.FreezerParent()
	if err != nil {
		return cgroup.Group{}, err
	}
	if memory, _ := cgroup.Parent(); memory == parent { // FreezerParent has reported its error
		return d.makeGroup(parent, cgroupLink)
	}
	return d.makeGroup(parent, freezerLink)
}

// makeGroup makes the machine's group under a parent, unless it has one there.
func (d *RunDir) makeGroup(parent cgroup.Group, link string) (cgroup.Group, error) {
	g := parent.Child(fmt.Sprintf(groupName, os.Getpid(), filepath.Base(d.Path)))
	if slices.Contains(d.groups, g) {
		return g, nil
	}
	d.groups = append(d.groups, g)
	// The link comes first, so that no crash leaves a group unrecorded.
	if err := os.Symlink(g.Dir, filepath.Join(d.Path, link)); err != nil {
		return g, err
	}
	return g, os.Mkdir(g.Dir, 0o755)
}

// sweepGroups removes the empty cgroups of dead owners. No link leads to them if their
// run folders were deleted, and the kernel would keep them until the host restarts.
// An owner in another PID namespace looks dead, but its groups are empty only for a moment.
func sweepGroups() {
	for _, parent := range cgroup.Parents() {
		entries, _ := os.ReadDir(parent.Dir) // Making a group reports what is wrong here.
		for _, entry := range entries {
			var owner int
			var runDir string
			_, err := fmt.Sscanf(entry.Name(), groupName, &owner, &runDir)
			if err == nil && strings.HasPrefix(runDir, runDirPrefix) && errors.Is(unix.Kill(owner, 0), unix.ESRCH) {
				_ = unix.Rmdir(parent.Child(entry.Name()).Dir) // One that still holds a process is for the next sweep.
			}
		}
	}
}

// offerToOOMKiller puts a new monitor first in line.
func offerToOOMKiller(pid int) {
	// This fails only where the monitor has already ended or is out of reach,
	// and the machine is no worse for it.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte(oomScoreAdj), 0o644)
}

// watchOOM returns a function that reports whether the kernel has since killed
// a process for memory. With the monitor's own cgroup that is exact. Without,
// it takes the narrowest count there is: the runner's cgroup's, or the host's.
func watchOOM(g *cgroup.Group) func() bool {
	count := cgroup.HostOOMKills
	if g != nil {
		count = g.OOMKills
	} else if own, err := cgroup.Of(os.Getpid()); err == nil {
		if _, err := own.OOMKills(); err == nil {
			count = own.OOMKills
		}
	}
	before, errBefore := count()
	return func() bool {
		after, err := count()
		return errBefore == nil && err == nil && after > before
	}
}

// A lifeline has the kernel kill a process group when this process dies.
//
// The parent-death signal cannot do that alone, since a monitor that changes
// its user, as under Firecracker's jailer, loses it. A lifeline is a pipe of
// which this process holds both ends, each set to announce I/O events to the
// group, with SIGKILL in place of SIGIO. Nothing is ever written, so the only
// event is that the other end has closed.
type lifeline [2]int

func newLifeline(pgid int) (lifeline, error) {
	var l lifeline
	if err := unix.Pipe2(l[:], unix.O_CLOEXEC); err != nil {
		return l, fmt.Errorf("make a lifeline: %w", err)
	}
	for _, fd := range l {
		for _, set := range [][2]int{{unix.F_SETOWN, -pgid}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
			if _, err := unix.FcntlInt(uintptr(fd), set[0], set[1]); err != nil {
				return l, errors.Join(fmt.Errorf("arm a lifeline: %w", err), l.cut())
			}
		}
	}
	return l, nil
}

// cut kills what is left of the group. The kernel remembers the group itself,
// not its number, so this cannot hit a later one.
func (l lifeline) cut() error {
	return errors.Join(unix.Close(l[0]), unix.Close(l[1]))
}
