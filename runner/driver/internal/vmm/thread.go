package vmm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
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

// Thread is a thread of the operating system that runs only what it is given.
// It may therefore move to other namespaces, which its children inherit.
type Thread struct {
	// ID is the kernel's for it.
	ID   int
	work chan func()
}

// NewThread starts a Thread.
func NewThread() *Thread {
	id, work := make(chan int), make(chan func())
	onOwnThread(func() {
		id <- unix.Gettid()
		for f := range work {
			f()
		}
	})
	return &Thread{ID: <-id, work: work}
}

// Do runs f on the thread.
func (t *Thread) Do(f func() error) error {
	result := make(chan error)
	t.work <- func() { result <- f() }
	return <-result
}

// Stop ends the thread.
func (t *Thread) Stop() { close(t.work) }

// EnterNamespaces gives the calling Thread mounts, a working folder and a network of its own.
func EnterNamespaces() error {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("make namespaces: %w; a container needs CAP_SYS_ADMIN", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("keep mounts from the host: %w", err)
	}
	// IPv6 would give each interface an address. A container may forbid this; the
	// interface then chatters, but is still alone in its namespace.
	err := os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0o644)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EROFS) {
		return nil
	}
	return err
}
