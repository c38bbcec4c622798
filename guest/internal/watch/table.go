// Package watch collects what happens in a guest's folders, until the host takes it.
package watch

import (
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

const maxWatches = 64

// Table serves the calls about watches. The zero value has none.
type Table struct {
	mu      sync.Mutex
	watches map[proto.WatchID]*watch
}

// Add serves a WatchFolder call, which is safe to repeat.
func (t *Table) Add(request proto.FolderWatch, _ *proto.Stream) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.watches[request.ID] != nil:
		return nil
	case len(t.watches) == maxWatches:
		return fmt.Errorf("%d folders are being watched, which is the most: %w", maxWatches, syscall.EMFILE)
	case t.watches == nil:
		t.watches = map[proto.WatchID]*watch{}
	}
	w, err := start(request)
	if err == nil {
		t.watches[request.ID] = w
	}
	return err
}

// Take serves a TakeEvents call.
func (t *Table) Take(request proto.Take, stream *proto.Stream) error {
	t.mu.Lock()
	w := t.watches[request.ID]
	t.mu.Unlock()
	if w == nil {
		return errUnknown
	}
	events, err := w.take(request, stream.CloseOnHangUp())
	for _, event := range events {
		if err := stream.SendJSON(proto.KindEvent, event); err != nil {
			return err
		}
	}
	return err
}

// Remove serves an Unwatch call.
func (t *Table) Remove(id proto.WatchID, _ *proto.Stream) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.watches[id]
	if w == nil {
		return errUnknown
	}
	delete(t.watches, id)
	return w.inotify.Close()
}

var (
	errUnknown  = fmt.Errorf("the watch is over: %w", syscall.ENOENT)
	errOverflow = errors.New("events were lost, since too many came before they were taken")
)
