package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

func logsCommand() *cobra.Command {
	var (
		opts   client.LogOptions
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "logs ID",
		Short: "Print what a task wrote",
		Long: `Print what a task wrote, in all its attempts: its stdout to stdout and its stderr to stderr.

If some of it is no longer kept, logs prints the rest, says how much is missing and fails.
After a crash a task goes back to its last snapshot, and may print again what it had
printed since. A line on stderr marks where that begins.`,
		Example: `  rekindle logs -f market-report-42
  rekindle logs --attempt 1 market-report-42 2>&1 | tail`,
		Args:              argCount(1, 1, "one task id; `rekindle ls` lists them"),
		ValidArgsFunction: taskIDs(1),
	}
	cmd.Flags().BoolVarP(&opts.Follow, "follow", "f", false, "go on until the task ends")
	cmd.Flags().IntVar(&opts.Attempt, "attempt", 0, "only the output of attempt `N`; the first is 1")
	addJSONFlag(cmd, &asJSON, "each piece of output")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		if opts.Attempt < 1 && cmd.Flags().Changed("attempt") {
			return usageError(cmd, "attempts count from 1; leave --attempt out for all of them")
		}
		return s.printLogs(ctx, args[0], opts, asJSON)
	})
}

func (s session) printLogs(ctx context.Context, id string, opts client.LogOptions, asJSON bool) error {
	for piece, err := range s.Logs(ctx, id, opts) {
		if piece.Lost > 0 {
			s.notify("%s of output are missing here", schemas.Size(piece.Lost))
		}
		if piece.Repeats > 0 {
			s.notify("attempt %d went back to a snapshot, so what follows may repeat the last %s of output", piece.Attempt, schemas.Size(piece.Repeats))
		}
		switch {
		case err != nil:
		case asJSON:
			err = s.printJSON(piece)
		default:
			err = s.printOutput(piece)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
