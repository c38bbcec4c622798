package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// runnerLeaf holds the runner under cgroup v2, where a group has either
// processes or limited children, never both.
const runnerLeaf = "runner"

// maxMoves bounds how often a group is emptied of processes that keep arriving.
const maxMoves = 10

var errShared = errors.New("other programs share it")

// Parent returns the group under which this process may make groups, or the
// reason why there is none. Whatever limits this process's memory or processor
// time limits that group too.
func Parent() (Group, error) { return findParent() }

var findParent = sync.OnceValues(func() (Group, error) {
	own, err := Of(os.Getpid())
	if err != nil {
		return Group{}, err
	}
	if own.V2 && filepath.Base(own.Dir) == runnerLeaf {
		own = own.up()
	}
	err = own.writable()
	if err == nil && own.V2 {
		err = own.delegateMemory()
	}
	// A login shell's group is shared, but groups beside it do as well.
	if errors.Is(err, errShared) && own.Dir != mount && own.unlimited() && own.up().writable() == nil {
		return own.up(), nil
	}
	if err != nil {
		return Group{}, fmt.Errorf("make groups under cgroup %s: %w", own.Dir, err)
	}
	return own, nil
})

// Parents returns those of Parent and FreezerParent that the host has, each once.
func Parents() (parents []Group) {
	for _, find := range []func() (Group, error){Parent, FreezerParent} {
		if parent, err := find(); err == nil {
			parents = append(parents, parent)
		}
	}
	return slices.Compact(parents)
}

func (g Group) up() Group { return Group{Dir: filepath.Dir(g.Dir), V2: g.V2} }

func (g Group) writable() error {
	return unix.Access(filepath.Join(g.Dir, "cgroup.procs"), unix.W_OK)
}

// unlimited reports whether a v2 group could have a memory limit, and has
// neither that nor one on processor time.
func (g Group) unlimited() bool {
	for file, needed := range map[string]bool{"memory.max": true, "memory.high": true, "cpu.max": false} {
		limit, err := os.ReadFile(filepath.Join(g.Dir, file))
		if (needed || err == nil) && !strings.HasPrefix(string(limit), "max") {
			return false
		}
	}
	return true
}

// delegateMemory lets a v2 group's children have memory limits. The processes
// in it must first move to a leaf, and one may fork meanwhile.
func (g Group) delegateMemory() error {
	for moves := 0; ; moves++ {
		if err := g.write("cgroup.subtree_control", "+memory"); !errors.Is(err, unix.EBUSY) || moves == maxMoves {
			return err
		}
		pids, err := g.Processes()
		if err != nil {
			return err
		}
		if !g.mayMove(pids) {
			return errShared
		}
		leaf := g.Child(runnerLeaf)
		if err := os.MkdirAll(leaf.Dir, 0o755); err != nil {
			return err
		}
		for _, pid := range pids {
			if err := leaf.add(pid); err != nil {
				return err
			}
		}
	}
}

// mayMove reports whether the group's processes are this one's to arrange. They are if it is
// a container's group, which holds an init such as tini; if systemd has delegated it, whatever
// wraps the runner there; or if they are only this process and its children.
func (g Group) mayMove(pids []int) bool {
	if _, err := unix.Getxattr(g.Dir, "user.delegate", nil); err == nil || slices.Contains(pids, 1) {
		return true
	}
	return !slices.ContainsFunc(pids, func(pid int) bool {
		parent, err := readCounter(fmt.Sprintf("/proc/%d/status", pid), "PPid:")
		return err == nil && pid != os.Getpid() && int(parent) != os.Getpid()
	})
}
