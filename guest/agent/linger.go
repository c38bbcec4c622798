package agent

import (
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// pruneDelay lets the host hear of a command's exit first.
const pruneDelay = 100 * time.Millisecond

// pruneLingering removes the groups whose last process has gone.
func (a *agent) pruneLingering() {
	a.lingering.removeFunc(func(g Group) bool {
		empty := g.Empty()
		if empty {
			warn("remove group", g.Close())
		}
		return empty
	})
}

// terminate serves a Terminate call. The host bounds the wait, by hanging up.
// It repeats the call after a broken connection, and many programs take a second SIGTERM as an order to exit at once.
func (a *agent) terminate(_ proto.Frame, stream *proto.Stream) error {
	hungUp := stream.CloseOnHangUp()
	if !a.terminating.Swap(true) {
		const everyOtherProcess = -1
		if err := syscall.Kill(everyOtherProcess, syscall.SIGTERM); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	for a.pruneLingering(); a.reporters.first() != nil || a.lingering.first() != nil || !a.platform.Idle(); a.pruneLingering() {
		select {
		case <-hungUp:
			return nil
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// list is a slice that is safe for concurrent use.
type list[T comparable] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
}

func (l *list[T]) remove(item T) { l.removeFunc(func(other T) bool { return other == item }) }

func (l *list[T]) removeFunc(match func(T) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = slices.DeleteFunc(l.items, match)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

// first is the zero value if the list is empty.
func (l *list[T]) first() (item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.items) > 0 {
		item = l.items[0]
	}
	return item
}
