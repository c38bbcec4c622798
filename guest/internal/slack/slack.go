// Package slack lets an emulated init's timers fire late, and keeps that from its children.
//
// While a Go program works, its runtime wakes a thread every 20 µs to look for goroutines that are
// stuck in a system call, and hands their processor to another thread. Under emulation every call
// looks stuck, and those timers and switches would be a quarter of a start.
package slack

import (
	"fmt"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// wide spans several of the kernel's ticks, at any of which a due timer would otherwise fire.
	// The price is that a system call which blocks holds up other goroutines for about twice as long as that.
	wide = 20 * time.Millisecond
	// usual is what Linux gives a process.
	usual = 50 * time.Microsecond
)

// Widen lets each timer of this process be up to 20 ms late.
func Widen() error {
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(wide), 0); errno != 0 {
		return fmt.Errorf("set the timers' slack: %w", errno)
	}
	return nil
}

// Narrow gives the calling goroutine's thread, and the processes that it starts, the usual slack until restore.
func Narrow() (restore func()) {
	runtime.LockOSThread()
	// These fail only under gVisor, whose timers have no slack.
	before, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(usual), 0, 0, 0)
	return func() {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(before), 0, 0, 0)
		runtime.UnlockOSThread()
	}
}

// Sleep is [time.Sleep] for a short wait that must end on time. A signal cuts it short.
func Sleep(d time.Duration) {
	runtime.Gosched() // since the sleep itself lets no other goroutine run
	defer Narrow()()
	_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(d))), nil)
}
