package conformance

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

// forbidLeaks fails a test that ends with more of anything than it began with.
func (s *suite) forbidLeaks(t *testing.T) {
	goroutines, descriptors := goleak.IgnoreCurrent(), openFiles(t)
	groups := cgroupsOf(t, os.Getpid()) // of an earlier process with the same id
	t.Cleanup(func() {
		if t.Failed() {
			return
		}
		if left := children(os.Getpid()); len(left) > 0 {
			t.Errorf("processes are left: %v", left)
		}
		if left := s.files(t); len(left) > 0 {
			t.Errorf("machines' folders are left: %v", left)
		}
		if left := added(groups, cgroupsOf(t, os.Getpid())); len(left) > 0 {
			t.Errorf("cgroups are left: %v", left)
		}
		eventually(t, "the goroutines have ended", func() bool { return goleak.Find(goroutines) == nil })
		if left := added(descriptors, openFiles(t)); len(left) > 0 {
			t.Errorf("files are left open: %v", left)
		}
	})
}

func added(before, after []string) []string {
	return slices.DeleteFunc(after, func(name string) bool { return slices.Contains(before, name) })
}

// files lists what machines keep in the driver's folder.
func (s *suite) files(t *testing.T) []string { return glob(t, s.dir, "vm-*") }

func cgroupsOf(t *testing.T, owner int) (names []string) {
	for _, parent := range cgroup.Parents() {
		names = append(names, glob(t, parent.Dir, fmt.Sprintf("rekindle-%d-*", owner))...)
	}
	return names
}

func glob(t *testing.T, dir, pattern string) []string {
	names, err := fs.Glob(os.DirFS(dir), pattern)
	must(t, err)
	return names
}

func openFiles(t *testing.T) []string {
	var files []string
	for _, fd := range glob(t, "/proc/self/fd", "*") {
		if target, err := os.Readlink("/proc/self/fd/" + fd); err == nil {
			files = append(files, target)
		}
	}
	return files
}

func checkConfinement(t *testing.T) {
	pid := monitor(t)
	if group := status(pid, "NSpgid"); group == status(os.Getpid(), "NSpgid") {
		t.Error("the monitor is in the runner's process group, where Ctrl-C reaches it")
	}
	if env := procFile(pid, "environ"); env != "" {
		t.Errorf("the monitor has an environment: %q", env)
	}
	// A monitor that has children is only their keeper. One of runsc's only holds a file open.
	workers := slices.DeleteFunc(children(pid), func(pid int) bool { return strings.HasPrefix(procFile(pid, "comm"), "runsc-fd-park") })
	if len(workers) == 0 {
		workers = []int{pid}
	}
	for _, worker := range workers {
		if mode := status(worker, "Seccomp"); mode != "2" {
			t.Errorf("the seccomp mode of process %d is %q, not a filter", worker, mode)
		}
	}
	if adjust, err := strconv.Atoi(strings.TrimSpace(procFile(pid, "oom_score_adj"))); err != nil || adjust < 500 {
		t.Errorf("the monitor's oom_score_adj is %d (%v)", adjust, err)
	}
}

// monitor returns the process id of the only machine's monitor.
func monitor(t *testing.T) int {
	t.Helper()
	pids := monitorsOf(os.Getpid())
	if len(pids) != 1 {
		t.Fatalf("want one monitor, but this process has the children %v", pids)
	}
	return pids[0]
}

// monitorsOf leaves out the cleaners, which are shells.
func monitorsOf(owner int) []int {
	return slices.DeleteFunc(children(owner), func(pid int) bool { return procFile(pid, "comm") == "sh\n" })
}

// processTree is a process and its descendants, in order.
func processTree(pid int) []int {
	pids := []int{pid}
	for _, child := range children(pid) {
		pids = append(pids, processTree(child)...)
	}
	return slices.Sorted(slices.Values(pids))
}

// cpuTime is how long a process and its descendants have run.
func cpuTime(pid int) (total time.Duration) {
	const tick = 10 * time.Millisecond
	for _, pid := range processTree(pid) {
		stat := procFile(pid, "stat")
		if fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:]); len(fields) > 12 {
			user, _ := strconv.Atoi(fields[11]) // The kernel wrote both.
			system, _ := strconv.Atoi(fields[12])
			total += time.Duration(user+system) * tick
		}
	}
	return total
}

func children(parent int) []int {
	var pids []int
	entries, _ := os.ReadDir("/proc") // Callers notice an empty list.
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && status(pid, "PPid") == strconv.Itoa(parent) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// alive does not count a zombie whose threads are gone: nothing may reap orphans here.
func alive(pid int) bool {
	state := status(pid, "State")
	return state != "" && (state[0] != 'Z' || status(pid, "Threads") != "1")
}

// status finds a value in /proc/PID/status, or else is empty.
func status(pid int, key string) string {
	_, rest, _ := strings.Cut(procFile(pid, "status"), "\n"+key+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// procFile is empty for a process that is gone.
func procFile(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}
