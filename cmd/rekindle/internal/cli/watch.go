package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

type watchOptions struct {
	filter         client.Filter
	follow, asJSON bool
}

func watchCommand() *cobra.Command {
	var opts watchOptions
	cmd := &cobra.Command{
		Use:   "watch [ID...]",
		Short: "Show the progress of tasks until they end",
		Long: `Show the progress of the given tasks, or of all unfinished ones, until they end:
a live bar for each on a terminal, else a line for each event. It shows up to 200
tasks at a time.

Ctrl-C leaves the tasks running. For an exit code that tells how they did, use wait.`,
		Example: `  rekindle watch market-report-42
  rekindle watch --follow --tag team=research
  rekindle watch --json market-report-42 | jq -r .type`,
		ValidArgsFunction: taskIDs(unlimited),
	}
	addFilterFlags(cmd, &opts.filter)
	cmd.Flags().BoolVarP(&opts.follow, "follow", "f", false, "with no ids: stay, and show new tasks as they come")
	addJSONFlag(cmd, &opts.asJSON, "each event")
	return connected(cmd, opts.run)
}

func (o *watchOptions) run(ctx context.Context, s session, ids []string) error {
	if len(ids) > 0 && (o.filter.Owner != "" || o.filter.Tags != nil) {
		return errors.New("give either task ids or filters, not both")
	}
	w := &watcher{session: s, display: lines{s.console, o.asJSON, map[string]*reasonFilter{}}, seen: map[string]schemas.Event{}, active: map[string]bool{}}
	if !o.asJSON && canRedraw(s.stdout) {
		bars := newBars(s.console)
		defer bars.close()
		w.display = bars
	}
	w.group, ctx = errgroup.WithContext(ctx)
	go w.explainWaits(ctx)
	w.group.SetLimit(maxWatched + 1)
	w.group.Go(func() error {
		if len(ids) == 0 {
			return w.discover(ctx, o.filter, o.follow)
		}
		for _, id := range ids {
			w.watch(ctx, id, true)
		}
		return nil
	})
	return w.group.Wait()
}

// lines is the display for pipes and files.
type lines struct {
	*console
	asJSON bool
	waits  map[string]*reasonFilter
}

func (l lines) waiting(id, reason string) {
	if l.waits[id] == nil {
		l.waits[id] = &reasonFilter{}
	}
	if l.waits[id].allow(reason) {
		l.notify("%s: %s", id, reason)
	}
}

func (l lines) show(e schemas.Event) error {
	if l.asJSON {
		return l.printJSON(e)
	}
	return l.printLine(fmt.Sprintf("%s  %s  %s", e.Time.Local().Format(time.TimeOnly), e.Task, describe(e)))
}

func (lines) ended(string) {}

const (
	// maxWatched bounds the connections of a watch. Further tasks are shown as these end.
	maxWatched        = 200
	discoveryInterval = time.Second
	// maxPolled bounds how many tasks have their status read in each interval.
	maxPolled = 10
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
		last, err := w.showEvents(ctx, id, last)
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

// showEvents shows the events after last, and returns the new last one.
func (w *watcher) showEvents(ctx context.Context, id string, last schemas.Event) (schemas.Event, error) {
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

// explainWaits polls the active tasks in turn until ctx ends, because no event says
// that a task is waiting for a pull or for room.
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
		polled := due[:min(len(due), maxPolled)]
		due = due[len(polled):]
		for _, id := range polled {
			if status, err := w.Status(ctx, id); err == nil && !status.State.Final() { // the followers report failures
				w.display.waiting(id, status.Message)
			}
		}
	}
}

// discover watches the unfinished tasks that filter selects, and those that
// come later, even if they end between two polls.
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
				w.notify("no task is unfinished; add --follow to wait for new ones")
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
	for _, filter.State = range []schemas.State{schemas.StateRunning, schemas.StateRetrying, schemas.StateWaiting, schemas.StateQueued, ""} {
		page, err := w.List(ctx, filter)
		if err != nil {
			return nil, err
		}
		slices.Reverse(page.Tasks)
		tasks = append(tasks, page.Tasks...)
	}
	return tasks, nil
}
