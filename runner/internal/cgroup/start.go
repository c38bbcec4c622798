package cgroup

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Start starts a command inside groups that are children of [Parents], at most one of each version.
// The calling goroutine must be locked to its thread.
//
// Moving a process that has started would wait for an RCU grace period. That takes 10 to 30 ms,
// several times as long as Firecracker does to start.
func Start(cmd *exec.Cmd, groups ...Group) error {
	if len(groups) == 0 {
		return cmd.Start()
	}
	g, rest := groups[0], groups[1:]
	if g.V2 {
		dir, err := os.Open(g.Dir)
		if err != nil {
			return err
		}
		defer dir.Close() //nolint:errcheck // It is only named.
		if cmd.SysProcAttr == nil {
			cmd.SysProcAttr = &syscall.SysProcAttr{}
		}
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
		return Start(cmd, rest...)
	}
	// Under v1, a thread that moves itself alone does not wait, and its child begins where it is.
	if err := g.enter(); err != nil {
		return err
	}
	startErr := Start(cmd, rest...)
	err := g.up().enter()
	if err != nil && startErr == nil {
		return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	return errors.Join(startErr, err)
}

// enter moves the calling thread into a v1 group.
func (g Group) enter() error { return g.write("tasks", "0") }

// checkClone3 reports whether a process can be started inside a v2 group, by naming one that is not open.
func checkClone3() error {
	args := [11]uint64{0: unix.CLONE_INTO_CGROUP | unix.CLONE_VM, 10: math.MaxInt32} // struct clone_args
	if _, _, errno := unix.RawSyscall(unix.SYS_CLONE3, uintptr(unsafe.Pointer(&args)), unsafe.Sizeof(args), 0); errno != unix.EBADF {
		return fmt.Errorf("start a process inside a cgroup: %w; that needs Linux 5.7, and no seccomp filter on clone3", errno)
	}
	return nil
}
