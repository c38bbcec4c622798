package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

func cancelCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "cancel ID...",
		Short: "Stop tasks",
		Long: `Stop tasks and their children, and print their ids. A running task gets SIGTERM, and SIGKILL after
its stop_grace_period; wait tells when it has ended. It can be retried later.`,
		Example: `  rekindle cancel market-report-42
  rekindle cancel $(rekindle ls --all --quiet --state queued)`,
		Args:              argCount(1, unlimited, "one or more task ids; `rekindle ls` lists them"),
		ValidArgsFunction: taskIDs(unlimited, schemas.StateRunning, schemas.StateRetrying, schemas.StateWaiting, schemas.StateQueued),
	}
	addJSONFlag(cmd, &asJSON, "each task's status")
	return connected(cmd, func(ctx context.Context, s session, ids []string) error {
		return s.forEach(ids, func(id string) error {
			status, err := s.Cancel(ctx, id)
			if err != nil {
				return err
			}
			if status.Cancelling && !asJSON {
				s.notify("task %s is %s", id, status.Message)
			}
			return s.printTask(status, asJSON)
		})
	})
}

func signalCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "signal ID NAME [JSON]",
		Short:             "Send a task a signal, which its program gets from `rekindle receive NAME`",
		Long:              "Send a task a signal, which it keeps until its program asks for one of that name.\nIn place of the JSON, @FILE reads a file, and - stdin.",
		Example:           `  rekindle signal market-report-42 approval '{"approved": true}'`,
		Args:              argCount(2, 3, "a task's id, a signal's name, and JSON in quotes"),
		ValidArgsFunction: taskIDs(1, schemas.StateWaiting, schemas.StateRunning),
	}
	addJSONFlag(cmd, &asJSON, "the task's status")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		value, err := readJSON(ctx, s.console, "the signal", append(args, "null")[2])
		if err != nil {
			return err
		}
		status, err := s.Signal(ctx, args[0], args[1], value)
		if err != nil {
			return err
		}
		return s.printTask(status, asJSON)
	})
}

func retryCommand() *cobra.Command {
	var (
		overrides schemas.Overrides
		asJSON    bool
	)
	cmd := &cobra.Command{
		Use:   "retry ID...",
		Short: "Run failed or cancelled tasks again, or correct queued ones",
		Long: `Run failed or cancelled tasks again, with fresh budgets, and print their ids.
A task resumes from its last checkpoint, or starts over if it has none.
One that is queued or retrying takes the changes, and keeps its place.

Without --memory, a task begins with what it last had. If it ran out of that,
it gets twice as much, as far as --max-memory allows.`,
		Example: `  rekindle retry market-report-42
  rekindle retry -m 2GiB -e PAGE_LIMIT=100 market-report-42
  rekindle retry --queue default market-report-42`,
		Args:              argCount(1, unlimited, "one or more task ids; `rekindle ls` lists them"),
		ValidArgsFunction: taskIDs(unlimited, schemas.StateFailed, schemas.StateCancelled, schemas.StateQueued, schemas.StateRetrying),
	}
	flags := cmd.Flags()
	flags.VarP(sizeValue(&overrides.Memory), "memory", "m", "change the `SIZE` of memory that it starts with")
	flags.Var(sizeValue(&overrides.MaxMemory), "max-memory", "change the `SIZE` that memory may grow to")
	flags.Var(durationValue(&overrides.Timeout), "timeout", "change the longest running `TIME`")
	flags.FuncP("env", "e", "add or change a variable: `NAME=VALUE`, or NAME to pass on yours (repeatable)", setEnv(&overrides.Env))
	flags.StringVar(&overrides.Image, "image", "", "change the `IMAGE`")
	flags.Func("command", "change the command to this `TEXT`, which runs under /bin/sh -c", func(text string) error {
		if strings.TrimSpace(text) == "" {
			return errors.New("it is empty")
		}
		overrides.Command = []string{"/bin/sh", "-c", text}
		return nil
	})
	flags.StringVar(&overrides.Queue, "queue", "", "move it to the queue `NAME`")
	flags.Var(sizeValue(&overrides.Disk), "disk", "change the `SIZE` of its disk")
	flags.Var(durationValue(&overrides.StallTimeout), "stall-timeout", "change the longest `TIME` with no output, progress or checkpoint")
	addJSONFlag(cmd, &asJSON, "each task's status")
	return connected(cmd, func(ctx context.Context, s session, ids []string) error {
		return s.forEach(ids, func(id string) error {
			status, err := s.Retry(ctx, id, overrides)
			if err != nil {
				return err
			}
			if status.Advice != nil && status.Advice.Action == schemas.ActionRetry && !asJSON { // it is still stuck
				s.notify("task %s is %s: %s", id, status.State, status.Message)
				s.advise(status)
			}
			return s.printTask(status, asJSON)
		})
	})
}

func rmCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "rm ID...",
		Short: "Remove ended tasks with their output and files",
		Long:  "Remove ended tasks with their events, output and files, and print their ids, which are then free again.",
		Example: `  rekindle rm market-report-42
  rekindle rm --force $(rekindle ls --all --quiet --tag batch=7)`,
		Args:              argCount(1, unlimited, "one or more task ids; `rekindle ls` lists them"),
		ValidArgsFunction: taskIDs(unlimited),
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "first cancel a task that has not ended, and wait for it")
	return connected(cmd, func(ctx context.Context, s session, ids []string) error {
		return s.forEach(ids, func(id string) error {
			if force {
				if err := s.stop(ctx, id); err != nil {
					return err
				}
			}
			if err := s.Remove(ctx, id); err != nil {
				return err
			}
			return s.printLine(id)
		})
	})
}

func (s session) stop(ctx context.Context, id string) error {
	if _, err := s.Cancel(ctx, id); err != nil && !errors.Is(err, client.ErrConflict) {
		return err
	}
	_, err := s.Wait(ctx, id)
	return err
}
