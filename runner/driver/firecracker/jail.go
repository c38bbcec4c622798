package firecracker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
)

// What the monitor finds in its jail. A snapshot records these names, so they
// are the same in every jail.
const (
	kernelFile    = "vmlinux"
	initramfsFile = "initramfs"
	rootFile      = "root.ext4"
	diskFile      = "disk.ext4"
	memoryFile    = "memory"
	stateFile     = "state"
	captureFile   = "capture"
	apiSocket     = "api.sock"
	vsockSocket   = "vsock.sock"
	tapName       = "tap0"
)

// firstUID starts a range of user ids that neither useradd nor systemd gives out.
const firstUID = 0x70000000

// jail is all that one monitor can reach: a tmpfs with its files mounted in it,
// and a tap. Both live in the namespaces of a thread, which forks the jailer.
//
// Mounts, unlike links, cross file systems. The tmpfs lets the jailer make its
// device nodes, and run its copy of Firecracker, whatever the data folder forbids.
type jail struct {
	runDir string
	root   string // where the tmpfs is, for the thread alone
	thread *vmm.Thread
	dir    *os.File // the tmpfs, for everyone else
	link   *vmm.PacketLink
	// tracker holds those of its files that a capture reads.
	tracker *vmm.Tracker
}

// newJail builds a jail in a run folder, where the jailer expects the one
// for the named program.
func newJail(runDir *vmm.RunDir, program string, populate func(*jail) error) (*jail, error) {
	j := &jail{runDir: runDir.Path, thread: vmm.NewThread(), tracker: runDir.NewTracker()}
	j.root = filepath.Join(j.runDir, program, j.id(), "root")
	err := j.thread.Do(func() error {
		if err := j.mountRoot(); err != nil {
			return fmt.Errorf("make the jail: %w", err)
		}
		return errors.Join(j.addCaptureFile(), populate(j))
	})
	if err != nil {
		return nil, errors.Join(err, j.close())
	}
	return j, nil
}

// addLink makes the tap, which the monitor opens only once it is given a guest.
func (j *jail) addLink() error {
	return j.thread.Do(func() (err error) {
		j.link, err = newLink(j.uid())
		return err
	})
}

func (j *jail) id() string { return filepath.Base(j.runDir) }

// uid is the monitor's user and group. The thread outlives the monitor, so no
// two on the host share one, even if different runners started them.
func (j *jail) uid() int { return firstUID + j.thread.ID }

// path names a file in the jail, briefly enough for a socket's address.
func (j *jail) path(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", j.dir.Fd(), name)
}

// args are the jailer's. It is not asked for a cgroup, since the run folder has one,
// nor to daemonize or make a PID namespace, which would lose the exit status.
// Seccomp is on unless an argument turns it off.
func (j *jail) args(program string) []string {
	uid := strconv.Itoa(j.uid())
	return []string{
		"--id", j.id(), "--exec-file", program, "--uid", uid, "--gid", uid, "--chroot-base-dir", j.runDir,
		"--", "--api-sock", apiSocket, "--level", "Warn",
	}
}

func (j *jail) mountRoot() (err error) {
	if err := vmm.EnterNamespaces(); err != nil {
		return err
	}
	if err := os.MkdirAll(j.root, 0o700); err != nil {
		return err
	}
	if err := unix.Mount("jail", j.root, "tmpfs", unix.MS_NOSUID, "mode=700,size=64m,nr_inodes=256"); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	j.dir, err = os.Open(j.root)
	return err
}

// close ends the namespaces. The monitor must have ended.
func (j *jail) close() error {
	defer j.thread.Stop()
	j.tracker.Close()
	var errs []error
	if j.link != nil {
		errs = append(errs, j.link.Close())
	}
	if j.dir != nil {
		errs = append(errs, j.dir.Close())
	}
	return errors.Join(errs...)
}
