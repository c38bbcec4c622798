package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// pageSize is the most tasks asked for at once.
const pageSize = 200

type lsOptions struct {
	filter             client.Filter
	limit              int
	all, quiet, asJSON bool
}

func lsCommand() *cobra.Command {
	var opts lsOptions
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list", "ps"},
		Short:   "List tasks, newest first",
		Example: `  rekindle ls
  rekindle ls --state running --tag team=research
  rekindle rm $(rekindle ls --all --quiet --state succeeded)`,
		Args: takes(0, 0, "no arguments; `rekindle status ID` shows one task"),
	}
	flags := cmd.Flags()
	flags.StringVar((*string)(&opts.filter.State), "state", "", "only tasks in this `STATE`: queued, running, retrying, succeeded, failed or cancelled")
	addFilterFlags(cmd, &opts.filter)
	flags.IntVarP(&opts.limit, "limit", "n", 50, "list at most `N` tasks")
	flags.BoolVarP(&opts.all, "all", "a", false, "list every task, however many")
	flags.StringVar(&opts.filter.Cursor, "cursor", "", "go on from the `CURSOR` that an earlier listing gave")
	flags.BoolVarP(&opts.quiet, "quiet", "q", false, "print only ids")
	addJSONFlag(cmd, &opts.asJSON, "each task's status")
	return connected(cmd, opts.run)
}

func addFilterFlags(cmd *cobra.Command, filter *client.Filter) {
	cmd.Flags().Func("tag", "only tasks tagged `KEY=VALUE` (repeatable)", setTag(&filter.Tags))
	cmd.Flags().StringVar(&filter.Owner, "owner", "", "only the tasks of the owner `NAME`")
}

func (o *lsOptions) run(ctx context.Context, s session, _ []string) error {
	if o.limit < 1 {
		return errors.New("--limit must be at least 1; --all lists every task")
	}
	rows := table{{"ID", "STATE", "PROGRESS", "ATTEMPTS", "CREATED", "IMAGE", "MESSAGE"}}
	next, err := o.each(ctx, s, func(status schemas.Status) error {
		if o.quiet || o.asJSON {
			return s.printTask(status, o.asJSON)
		}
		rows.add(summary(status)...)
		return nil
	})
	if err == nil && !o.quiet && !o.asJSON {
		err = s.printTable(rows)
	}
	if err == nil && next != "" {
		s.remark("there may be more: add --all, or --cursor %s", next)
	}
	return err
}

// each visits the selected tasks, and returns the cursor of those it left.
func (o *lsOptions) each(ctx context.Context, s session, visit func(schemas.Status) error) (string, error) {
	filter := o.filter
	for left := o.limit; o.all || left > 0; {
		if filter.Limit = pageSize; !o.all {
			filter.Limit = min(left, pageSize)
		}
		page, err := s.List(ctx, filter)
		if err != nil {
			return "", err
		}
		for _, status := range page.Tasks {
			if err := visit(status); err != nil {
				return "", err
			}
		}
		left -= len(page.Tasks)
		if filter.Cursor = page.Next; page.Next == "" {
			break
		}
	}
	return filter.Cursor, nil
}

func summary(status schemas.Status) []string {
	message := status.Message
	if status.State == schemas.StateRunning && status.Progress != nil {
		message = cmp.Or(message, status.Progress.Message)
	}
	return []string{
		status.ID, string(status.State), cmp.Or(fraction(status.Progress), "-"), strconv.Itoa(len(status.Attempts)),
		ago(status.CreatedAt), shorten(status.Spec.Image, 32), shorten(harmless(message), 60),
	}
}
