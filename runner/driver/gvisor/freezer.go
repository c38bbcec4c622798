package gvisor

import (
	"errors"
	"sync"

	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

// A reason is one cause for a sandbox to stand still.
type reason int

const (
	forPause reason = 1 << iota
	forScan
)

// freezer keeps a sandbox frozen for as long as there is a reason.
//
// Signals would not do. gVisor runs a task's code in processes of the host,
// which it steers with SIGSTOP and SIGCONT itself.
type freezer struct {
	group cgroup.Group
	ended <-chan struct{}

	mu      sync.Mutex
	reasons reason
}

func (f *freezer) set(why reason, holds bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	select {
	case <-f.ended:
		return errors.New("the machine has ended")
	default:
	}
	if f.reasons &^= why; holds {
		f.reasons |= why
	}
	if f.reasons == 0 {
		return f.group.Thaw()
	}
	return f.group.Freeze()
}
