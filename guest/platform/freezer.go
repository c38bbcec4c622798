package platform

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/guest/internal/slack"
)

// A task may serve a file system to itself, through FUSE or NFS. A thread that waits for
// such a server can neither freeze nor die until it has its answer, and a frozen server gives
// none. But that thread is as good as frozen, unless it is halfway through a change to the disk.
// Then the task has to run on for a while, and the freeze is tried again.
const (
	// Each try, and each pause after one, is longer than the last by this many polls.
	freezeStep  = 20
	freezeTries = 35 // about as many polls in all as maxPolls
)

var errStuck = errors.New("a process is stuck in the kernel")

// Freeze implements [agent.Platform].
func (g *taskGroup) Freeze(frozen bool) error {
	if !frozen {
		return g.set("cgroup.freeze", "0")
	}
	for try := 1; ; try++ {
		if err := g.set("cgroup.freeze", "1"); err != nil || g.await("frozen", 1, try*freezeStep) {
			return err
		}
		if try == freezeTries {
			return fmt.Errorf("freeze the task: %w", errStuck)
		}
		if mayServeFiles() {
			if err := g.Freeze(false); err != nil {
				return err
			}
			time.Sleep(time.Duration(try*freezeStep) * pollInterval)
		}
	}
}

// frozen runs f while no command runs.
func (g *taskGroup) frozen(f func() error) (err error) {
	if err = g.Freeze(true); err == nil {
		err = f()
	}
	return errors.Join(err, g.Freeze(false))
}

// await reports whether cgroup.events came to have a value, or nothing but a file server is in the way.
// It polls, since the kernel holds back notifications for longer than most of these waits take.
func (c cgroup) await(key string, want int64, polls int) bool {
	for i, wasStalled := 1, false; i <= polls; i++ {
		if c.event(key) == want {
			return true
		}
		if i%(freezeStep/2) == 0 && mayServeFiles() {
			// It takes two looks, since a thread may wake one that has already been looked at.
			stalled := c.stalled()
			if stalled && wasStalled {
				return true
			}
			wasStalled = stalled
		}
		slack.Sleep(min(time.Duration(i)*100*time.Microsecond, pollInterval))
	}
	return false
}

// mayServeFiles reports whether anything but the VM's two disks holds files, in any namespace. The kernel
// lists a backing device for each block device, and for each file system that has a server.
func mayServeFiles() bool {
	const disks = 2
	backing, _ := os.ReadDir("/sys/class/bdi")
	return len(backing) > disks
}

// stalled reports whether all threads, here and below, are asleep outside the disk's file system.
func (c cgroup) stalled() bool {
	answer := make(chan bool, 1)
	go func() { answer <- filepath.WalkDir(string(c), findActiveThread) == nil }()
	select {
	case stalled := <-answer:
		return stalled
	case <-time.After(time.Second): // A thread that waits in the middle of an exec keeps its stack locked.
		return false
	}
}

func findActiveThread(file string, entry fs.DirEntry, err error) error {
	if err != nil || entry.Name() != "cgroup.threads" {
		return err
	}
	threads, err := os.ReadFile(file)
	for id := range strings.FieldsSeq(string(threads)) {
		if isActive("/proc/" + id) {
			return fmt.Errorf("thread %s is active", id)
		}
	}
	return err
}

func isActive(thread string) bool {
	status, _ := os.ReadFile(thread + "/status") // A thread that is gone has none.
	_, state, _ := strings.Cut(string(status), "\nState:\t")
	if !strings.HasPrefix(state, "D") { // Whoever sleeps any lighter has been woken, and is frozen by now.
		return strings.HasPrefix(state, "R")
	}
	stack, err := os.ReadFile(thread + "/stack")
	return err != nil || strings.Contains(string(stack), " ext4_")
}
