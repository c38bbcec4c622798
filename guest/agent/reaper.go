package agent

import (
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/internal/slack"
)

// reaper collects every child of this process, orphans included. That rules
// out os/exec, whose own wait would race with it.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]chan syscall.WaitStatus
}

func newReaper() *reaper {
	r := &reaper{waiting: map[int]chan syscall.WaitStatus{}}
	died := make(chan os.Signal, 1)
	signal.Notify(died, syscall.SIGCHLD)
	go func() {
		for range died {
			for r.reap() {
				continue
			}
		}
	}()
	return r
}

// reap collects one dead child, and reports whether there was one.
func (r *reaper) reap() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if err != nil || pid <= 0 {
		return false
	}
	if exited, ok := r.waiting[pid]; ok {
		delete(r.waiting, pid)
		exited <- status
	}
	return true
}

// start starts a process, and returns its id and a channel for its end.
func (r *reaper) start(file string, args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer slack.Narrow()()
	pid, err := syscall.ForkExec(file, args, attr)
	if err != nil {
		return 0, nil, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = exited
	return pid, exited, nil
}

// started reports whether a process is one that start has started, and not an orphan.
func (r *reaper) started(pid int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.waiting[pid] != nil
}

// signal signals a started process, alone or with its process group, unless it
// was reaped and its id is free for reuse.
func (r *reaper) signal(pid int, sig syscall.Signal, group bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := r.waiting[pid]; !ok {
		return nil
	}
	if group {
		pid = -pid
	}
	return syscall.Kill(pid, sig)
}
