package cli

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// maxWatched bounds the connections of a watch. Further tasks are shown as these end.
	maxWatched        = 200
	discoveryInterval = time.Second
	// maxAsked bounds how many tasks are asked in each interval what they wait for.
	maxAsked = 10
)

// display shows the events of several tasks at once.
type display interface {
	show(schemas.Event) error
	// waiting says what a task is waiting for, if anything.
	waiting(id, reason string)
	// ended says that no more events of the task are coming.
	ended(id string)
}

// watcher feeds a display from any number of tasks.
type watcher struct {
	session
	display display
	group   *errgroup.Group

	mu     sync.Mutex
	seen   map[string]schemas.Event // the last event shown of each task met so far
	active map[string]bool
}

// watch starts to follow a task, unless it is being followed.
func (w *watcher) watch(ctx context.Context, id string, mustExist bool) {
	w.mu.Lock()
	last, active := w.seen[id], w.active[id]
	w.active[id] = true
	w.mu.Unlock()
	if active {
		return
	}
	w.group.Go(func() error {
		last, err := w.relay(ctx, id, last)
		w.display.ended(id)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.seen[id] = last
		delete(w.active, id)
		if !mustExist && errors.Is(err, client.ErrNotFound) {
			return nil
		}
		return err
	})
}

// relay shows the events after last, and returns the new last one.
func (w *watcher) relay(ctx context.Context, id string, last schemas.Event) (schemas.Event, error) {
	for e, err := range w.Events(ctx, id) {
		if err != nil {
			return last, err
		}
		if e.Incarnation == last.Incarnation && e.Seq <= last.Seq {
			continue // shown before the task was retried
		}
		last = schemas.Event{Incarnation: e.Incarnation, Seq: e.Seq}
		if err := w.display.show(e); err != nil {
			return last, err
		}
	}
	return last, nil
}

// explainWaits goes round the active tasks until ctx ends. A pull or a full fleet has no event.
func (w *watcher) explainWaits(ctx context.Context) {
	var due []string
	for tick := time.Tick(discoveryInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if len(due) == 0 {
			w.mu.Lock()
			due = slices.Sorted(maps.Keys(w.active))
			w.mu.Unlock()
		}
		asked := due[:min(len(due), maxAsked)]
		due = due[len(asked):]
		for _, id := range asked {
			if status, err := w.Status(ctx, id); err == nil && !status.State.Final() { // the followers report failures
				w.display.waiting(id, status.Message)
			}
		}
	}
}

// discover watches the unfinished tasks that filter selects, and those that
// come later, even if they end between two looks.
func (w *watcher) discover(ctx context.Context, filter client.Filter, forever bool) error {
	var newest time.Time // by the server's clock
	for first := true; ; first = false {
		tasks, err := w.candidates(ctx, filter)
		if err != nil {
			return err
		}
		found, since := false, newest
		for _, task := range tasks {
			if !task.State.Final() || (!first && task.CreatedAt.After(since)) {
				found = true
				w.watch(ctx, task.ID, false)
			}
			if task.CreatedAt.After(newest) {
				newest = task.CreatedAt
			}
		}
		if !found && !forever {
			if first {
				w.remark("no task is unfinished; add --follow to wait for new ones")
			}
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(discoveryInterval):
		}
	}
}

// candidates returns the unfinished tasks, running ones first, and the newest of any state.
func (w *watcher) candidates(ctx context.Context, filter client.Filter) ([]schemas.Status, error) {
	var tasks []schemas.Status
	filter.Limit = maxWatched
	for _, filter.State = range []schemas.State{schemas.StateRunning, schemas.StateRetrying, schemas.StateQueued, ""} {
		page, err := w.List(ctx, filter)
		if err != nil {
			return nil, err
		}
		slices.Reverse(page.Tasks)
		tasks = append(tasks, page.Tasks...)
	}
	return tasks, nil
}
