package vmm

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// onOwnThread starts f on a thread of the operating system that runs nothing
// else, and ends with it. So f may change the thread in ways that its children
// inherit, and that cannot be undone.
func onOwnThread(f func()) {
	placed := make(chan struct{})
	go func() {
		// A goroutine that ends while locked takes its thread with it.
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			close(placed)
			f()
			return
		}
		// The main thread cannot end, and /proc/self shows its state. While this
		// goroutine holds it, the next one gets another.
		onOwnThread(f)
		runtime.UnlockOSThread()
		close(placed)
	}()
	<-placed
}
