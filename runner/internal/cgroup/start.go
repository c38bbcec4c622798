package cgroup

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Start starts a command in groups that are children of [Parents], at most one of each version.
// The calling goroutine must be locked to its thread.
//
// Where the host allows, the process begins there. Moving it afterwards waits for an RCU
// grace period of 10 to 30 ms, which is several times what Firecracker takes to start.
func Start(cmd *exec.Cmd, groups ...Group) error {
	if len(groups) == 0 {
		return cmd.Start()
	}
	g, start := groups[0], func() error { return Start(cmd, groups[1:]...) }
	switch {
	case g.V2 && g.allowsCloneInto():
		return g.cloneInto(cmd, start)
	case !g.V2 && unix.Access(filepath.Join(g.up().Dir, "tasks"), unix.W_OK) == nil:
		return g.forkInside(cmd, start)
	}
	return g.moveInto(cmd, start)
}

// cloneInto is for v2.
func (g Group) cloneInto(cmd *exec.Cmd, start func() error) error {
	dir, err := os.Open(g.Dir)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // It is only named.
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	return start()
}

var cloneTrial struct {
	sync.Once
	passed bool
}

// allowsCloneInto tries it once. Linux before 5.7 and some seccomp profiles refuse. Some
// kernels also kill each such child, if cgroup.kill was ever used on its parent's group.
func (g Group) allowsCloneInto() bool {
	cloneTrial.Do(func() {
		cmd := exec.Command("true")
		cloneTrial.passed = g.cloneInto(cmd, cmd.Run) == nil
	})
	return cloneTrial.passed
}

// forkInside is for v1, where a thread that moves only itself does not wait.
func (g Group) forkInside(cmd *exec.Cmd, start func() error) error {
	const callingThread = "0"
	if err := g.write("tasks", callingThread); err != nil {
		return err
	}
	startErr := start()
	leaveErr := g.up().write("tasks", callingThread)
	if startErr != nil {
		return errors.Join(startErr, leaveErr)
	}
	return killOnError(cmd, leaveErr)
}

func (g Group) moveInto(cmd *exec.Cmd, start func() error) error {
	if err := start(); err != nil {
		return err
	}
	return killOnError(cmd, g.add(cmd.Process.Pid))
}

func killOnError(cmd *exec.Cmd, err error) error {
	if err == nil {
		return nil
	}
	return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
}
