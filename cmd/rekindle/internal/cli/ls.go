package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// pageSize is the most records asked for at once.
const pageSize = 200

func lsCommand() *cobra.Command {
	var parent string
	cmd := listing[schemas.Status]{
		plural: "tasks", states: "queued, running, retrying, waiting, succeeded, failed or cancelled",
		header: []string{"ID", "STATE", "PROGRESS", "ATTEMPTS", "CREATED", "IMAGE", "MESSAGE"},
		row:    summary,
		fetch: func(ctx context.Context, s session, filter client.Filter) ([]schemas.Status, string, error) {
			filter.Parent = parent
			page, err := s.List(ctx, filter)
			return page.Tasks, page.Next, err
		},
	}.command(&cobra.Command{
		Use:     "ls",
		Aliases: []string{"list", "ps"},
		Short:   "List tasks, newest first",
		Example: `  rekindle ls
  rekindle ls --state running --tag team=research
  rekindle rm $(rekindle ls --all --quiet --state succeeded)`,
		Args: argCount(0, 0, "no arguments; `rekindle status ID` shows one task"),
	})
	cmd.Flags().StringVar(&parent, "parent", "", "only those that the task `ID` has spawned")
	return cmd
}

func summary(status schemas.Status) []string {
	message := status.Message
	if status.State == schemas.StateRunning && status.Progress != nil {
		message = cmp.Or(message, status.Progress.Message)
	}
	return []string{
		status.ID, stateOf(status), cmp.Or(fraction(status.Progress), "-"), strconv.Itoa(len(status.Attempts)),
		ago(status.CreatedAt), shortImage(status.Spec.Image), shorten(sanitize(message), 60),
	}
}

// listing is an ls command for one kind of record.
type listing[T any] struct {
	plural, states string
	header         []string
	row            func(T) []string // starts with the id
	fetch          func(context.Context, session, client.Filter) (page []T, next string, err error)

	filter             client.Filter
	limit              int
	all, quiet, asJSON bool
}

func (l listing[T]) command(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	if l.states == "" { // it has no tags either
		addOwnerFilter(cmd, &l.filter)
	} else {
		flags.StringVar((*string)(&l.filter.State), "state", "", "only "+l.plural+" in this `STATE`: "+l.states)
		setCompletion(cmd, "state", cobra.FixedCompletions(strings.Split(strings.Replace(l.states, " or ", ", ", 1), ", "), cobra.ShellCompDirectiveNoFileComp))
		addFilterFlags(cmd, &l.filter)
	}
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	flags.IntVarP(&l.limit, "limit", "n", 50, "list at most `N` "+l.plural)
	flags.BoolVarP(&l.all, "all", "a", false, "list them all, however many")
	flags.StringVar(&l.filter.Cursor, "cursor", "", "go on from the `CURSOR` that an earlier listing gave")
	flags.BoolVarP(&l.quiet, "quiet", "q", false, "print only ids")
	addJSONFlag(cmd, &l.asJSON, "each one's status")
	return connected(cmd, l.run)
}

func addFilterFlags(cmd *cobra.Command, filter *client.Filter) {
	cmd.Flags().Func("tag", "only those tagged `KEY=VALUE` (repeatable)", setTag(&filter.Tags))
	addOwnerFilter(cmd, filter)
}

func addOwnerFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("owner", "", withDefault("the `NAME` of its owner", "the token's, or "+schemas.DefaultOwner))
}

func addOwnerFilter(cmd *cobra.Command, filter *client.Filter) {
	cmd.Flags().StringVar(&filter.Owner, "owner", "", "only those of the owner `NAME`")
}

func (l *listing[T]) run(ctx context.Context, s session, _ []string) error {
	if l.limit < 1 {
		return errors.New("--limit must be at least 1; --all lists all " + l.plural)
	}
	rows := table{l.header}
	next, err := l.each(ctx, s, func(record T) error {
		switch {
		case l.asJSON:
			return s.printJSON(record)
		case l.quiet:
			return s.printLine(l.row(record)[0])
		}
		rows.add(l.row(record)...)
		return nil
	})
	if err == nil && !l.quiet && !l.asJSON {
		err = s.printTable(rows)
	}
	if err == nil && next != "" {
		s.notify("there may be more: add --all, or --cursor %s", next)
	}
	return err
}

// each visits the selected records, and returns the cursor of those it left.
func (l *listing[T]) each(ctx context.Context, s session, visit func(T) error) (string, error) {
	filter := l.filter
	for left := l.limit; l.all || left > 0; {
		if filter.Limit = pageSize; !l.all {
			filter.Limit = min(left, pageSize)
		}
		page, next, err := l.fetch(ctx, s, filter)
		if err != nil {
			return "", err
		}
		for _, record := range page {
			if err := visit(record); err != nil {
				return "", err
			}
		}
		left -= len(page)
		if filter.Cursor = next; next == "" {
			break
		}
	}
	return filter.Cursor, nil
}
