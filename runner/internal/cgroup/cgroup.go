// Package cgroup limits the memory of the host's processes, under cgroup v1 or v2.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const mount = "/sys/fs/cgroup"

// Group is a group of the memory controller.
type Group struct {
	Dir string
	V2  bool
}

// Of returns the memory cgroup of a process.
func Of(pid int) (Group, error) {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return Group{}, err
	}
	return parse(string(table))
}

// parse prefers v1: a host that mounts both has its controllers there.
func parse(table string) (Group, error) {
	var unified Group
	for line := range strings.Lines(table) {
		_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			return Group{Dir: filepath.Join(mount, "memory", path)}, nil
		}
		if controllers == "" {
			unified = Group{Dir: filepath.Join(mount, path), V2: true}
		}
	}
	if unified.Dir == "" {
		return Group{}, errors.New("the host has no memory cgroup")
	}
	return unified, nil
}

// Processes lists the ids of the group's own processes.
func (g Group) Processes() ([]int, error) {
	data, err := os.ReadFile(filepath.Join(g.Dir, "cgroup.procs"))
	if err != nil {
		return nil, err
	}
	var pids []int
	for field := range strings.FieldsSeq(string(data)) {
		pid, err := strconv.Atoi(field)
		if err != nil {
			return nil, fmt.Errorf("list the processes of cgroup %s: %w", g.Dir, err)
		}
		pids = append(pids, pid)
	}
	return pids, nil
}

// SetLimit bounds the memory of the group's processes.
func (g Group) SetLimit(bytes int64) error {
	return g.write(g.limitFile(), strconv.FormatInt(bytes, 10))
}

// Limit is the lowest bound on the group's memory, its own or one above it, or else math.MaxInt64.
func (g Group) Limit() int64 {
	lowest := int64(math.MaxInt64)
	for ; g != g.up(); g = g.up() {
		text, _ := os.ReadFile(filepath.Join(g.Dir, g.limitFile())) // absent above the mount, and "max" with no limit
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			lowest = min(lowest, limit)
		}
	}
	return lowest
}

func (g Group) limitFile() string {
	if g.V2 {
		return "memory.max"
	}
	return "memory.limit_in_bytes"
}

// OOMKills counts the group's processes that the kernel has killed for memory,
// whether the group's own limit or the whole host ran out.
func (g Group) OOMKills() (int64, error) {
	file := "memory.oom_control"
	if g.V2 {
		file = "memory.events"
	}
	return readCounter(filepath.Join(g.Dir, file), "oom_kill")
}

// HostOOMKills is OOMKills for the whole host.
func HostOOMKills() (int64, error) { return readCounter("/proc/vmstat", "oom_kill") }

// add moves a process into the group. One that has already ended is no error.
func (g Group) add(pid int) error {
	if err := g.write("cgroup.procs", strconv.Itoa(pid)); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// Child names a group below this one.
func (g Group) Child(name string) Group {
	return Group{Dir: filepath.Join(g.Dir, name), V2: g.V2}
}

func (g Group) write(file, value string) error {
	return os.WriteFile(filepath.Join(g.Dir, file), []byte(value), 0o644)
}

// Remove deletes a group. It allows a moment for killed processes to finish leaving.
func Remove(dir string) error {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		err := unix.Rmdir(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
	}
}

// readCounter reads one number from a file of "key value" lines.
func readCounter(path, key string) (int64, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == key {
			return strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return 0, fmt.Errorf("%s has no %s", path, key)
}
