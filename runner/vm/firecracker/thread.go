package firecracker

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// thread is a thread of the operating system that runs only what it is given.
// It may therefore move to other namespaces, which its children inherit.
type thread struct {
	id   int
	work chan func()
}

func newThread() *thread {
	t := &thread{work: make(chan func())}
	ready := make(chan struct{})
	go t.serve(ready)
	<-ready
	return t
}

func (t *thread) serve(ready chan struct{}) {
	// A goroutine that ends while locked takes its thread with it.
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// The main thread cannot end, and /proc/self shows its namespaces. While
		// this goroutine holds it, the next one gets another.
		defer runtime.UnlockOSThread()
		go t.serve(ready)
		<-ready
		return
	}
	t.id = unix.Gettid()
	close(ready)
	for f := range t.work {
		f()
	}
}

// do runs f on the thread.
func (t *thread) do(f func() error) error {
	result := make(chan error)
	t.work <- func() { result <- f() }
	return <-result
}

func (t *thread) stop() { close(t.work) }
