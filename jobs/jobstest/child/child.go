// Package child starts processes that end with the test, even one that panics or times out.
package child

import (
	"cmp"
	"os/exec"
	"runtime"
	"syscall"
)

// Start starts a command. The channel is closed once that has ended, and has its ProcessState.
//
// Linux kills it when the thread that forked it ends, and a driver in the same process ends
// threads all the time. So that thread is kept for it.
func Start(cmd *exec.Cmd) (exited <-chan struct{}, _ error) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started, gone := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(gone)
		started <- cmd.Start()
		_ = cmd.Wait() // The ProcessState says the same.
	}()
	return gone, <-started
}
