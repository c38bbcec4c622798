package gvisor

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/vm/internal/vmm"
)

// A reason is one cause for a sandbox to stand still.
type reason int

const (
	forPause reason = 1 << iota
	forScan
)

// freezer stops a sandbox with signals. Under cgroup v1's own freezer, it could
// not die with its runner.
//
// runsc has two children, the kernel and the file server. The kernel runs the
// task's code in further processes, which it traces. It resumes those by itself,
// and ignores a stop that it did not ask for.
type freezer struct {
	process *vmm.Process

	mu      sync.Mutex
	reasons reason
}

func (f *freezer) set(why reason, holds bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	select {
	case <-f.process.Done():
		return errors.New("the machine has ended")
	default:
	}
	if f.reasons &^= why; holds {
		f.reasons |= why
		// The kernel first, or it would resume the others.
		return errors.Join(f.stop(f.isChild), f.stop(func(t thread) bool { return t.traced }))
	}
	if f.reasons != 0 {
		return nil
	}
	threads, err := f.threads()
	for _, t := range threads {
		if f.isChild(t) && t.id == t.pid {
			_ = unix.Kill(t.pid, unix.SIGCONT) // It fails only for one that has ended.
		}
	}
	return err
}

func (f *freezer) isChild(t thread) bool { return t.parent == f.process.Pid() }

// stop returns once none of the chosen threads runs.
func (f *freezer) stop(chosen func(thread) bool) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
		threads, err := f.threads()
		running := false
		for _, t := range threads {
			if t.running && chosen(t) {
				running = true
				_ = unix.Tgkill(t.pid, t.id, unix.SIGSTOP) // It fails only for one that has ended.
			}
		}
		if err != nil || !running {
			return err
		}
	}
	return errors.New("freeze the sandbox: a thread is stuck in the host's kernel")
}

type thread struct {
	pid, id, parent int
	running, traced bool
}

// threads lists the sandbox's, but for those that end meanwhile.
func (f *freezer) threads() ([]thread, error) {
	pids, err := f.process.Family()
	var threads []thread
	for _, pid := range pids {
		entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		for _, entry := range entries {
			if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/status", pid, entry.Name())); err == nil {
				threads = append(threads, parseStatus(string(status)))
			}
		}
	}
	return threads, err
}

func parseStatus(status string) thread {
	number := func(key string) int {
		n, _ := strconv.Atoi(vmm.StatusField(status, key)) // The kernel wrote it.
		return n
	}
	state, _, _ := strings.Cut(vmm.StatusField(status, "State"), " ")
	return thread{
		pid: number("Tgid"), id: number("Pid"), parent: number("PPid"),
		running: !strings.Contains("TtZX", state), traced: number("TracerPid") != 0,
	}
}
