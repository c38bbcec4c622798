package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/schemas"
)

type waitOptions struct {
	timeout schemas.Duration
	asJSON  bool
}

func waitCommand() *cobra.Command {
	var opts waitOptions
	cmd := &cobra.Command{
		Use:   "wait ID...",
		Short: "Wait for tasks to end",
		Long: `Wait for tasks to end, and print how each did.

The exit code is 0 if all succeeded, else that of the first that did not, as with
run. It is 124 when --timeout passes, which leaves the tasks running.`,
		Example: `  rekindle wait market-report-42 && rekindle cp market-report-42:report.md .
  rekindle wait --timeout 10m --json market-report-42 | jq .result`,
		Args:              argCount(1, unlimited, "one or more task ids; `rekindle ls` lists them"),
		ValidArgsFunction: taskIDs(unlimited),
	}
	cmd.Flags().Var(durationValue(&opts.timeout), "timeout", "give up after this `TIME`")
	addJSONFlag(cmd, &opts.asJSON, "each task's status")
	return connected(cmd, opts.run)
}

func (o *waitOptions) run(ctx context.Context, s session, ids []string) error {
	// A mistyped last id should not come to light only when the others have ended.
	for _, id := range ids {
		if _, err := s.Status(ctx, id); err != nil {
			return err
		}
	}
	if o.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(o.timeout))
		defer cancel()
	}
	var exit error
	for _, id := range ids {
		status, err := s.Wait(ctx, id)
		switch {
		case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
			s.notify("task %s has not ended after %v", id, o.timeout)
			return ExitError{Code: exitTimedOut}
		case err != nil:
		case o.asJSON:
			err = s.printJSON(status)
		default:
			err = s.printLine(describeEnd(status))
		}
		if err != nil {
			return err
		}
		if status.State == schemas.StateFailed && !o.asJSON {
			s.advise(status)
		}
		exit = cmp.Or(exit, exitOf(status))
	}
	return exit
}
