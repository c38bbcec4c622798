package firecracker

import (
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/vm/internal/vmm"
)

// thread is a thread of the operating system that runs only what it is given.
// It may therefore move to other namespaces, which its children inherit.
type thread struct {
	id   int
	work chan func()
}

func newThread() *thread {
	id, work := make(chan int), make(chan func())
	vmm.OnOwnThread(func() {
		id <- unix.Gettid()
		for f := range work {
			f()
		}
	})
	return &thread{id: <-id, work: work}
}

// do runs f on the thread.
func (t *thread) do(f func() error) error {
	result := make(chan error)
	t.work <- func() { result <- f() }
	return <-result
}

func (t *thread) stop() { close(t.work) }
