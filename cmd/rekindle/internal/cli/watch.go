package cli

import (
	"context"
	"errors"
	"fmt"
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
	w := &watcher{session: s, display: lines{s.console, o.asJSON, map[string]*news{}}, seen: map[string]schemas.Event{}, active: map[string]bool{}}
	if !o.asJSON && redraws(s.stdout) {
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
	waits  map[string]*news
}

func (l lines) waiting(id, reason string) {
	if l.waits[id] == nil {
		l.waits[id] = &news{}
	}
	if l.waits[id].is(reason) {
		l.remark("%s: %s", id, reason)
	}
}

func (l lines) show(e schemas.Event) error {
	if l.asJSON {
		return l.printJSON(e)
	}
	return l.printLine(fmt.Sprintf("%s  %s  %s", e.Time.Local().Format(time.TimeOnly), e.Task, describe(e)))
}

func (lines) ended(string) {}
