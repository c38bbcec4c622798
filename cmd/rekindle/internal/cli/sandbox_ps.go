package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/schemas"
)

func sandboxPsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ps ID",
		Short: "List a sandbox's background processes",
		Args:  takes(1, 1, "a sandbox's id; `rekindle sandbox ls` lists those"),
	}
	addJSONFlag(cmd, &asJSON, "each process")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		processes, err := s.Sandbox(args[0]).Processes(ctx)
		if err != nil {
			return err
		}
		if asJSON {
			for _, p := range processes {
				if err := s.printJSON(p); err != nil {
					return err
				}
			}
			return nil
		}
		rows := table{{"PROCESS", "STATE", "STARTED", "COMMAND"}}
		for _, p := range processes {
			rows.add(p.ID, processState(p.Exit), ago(p.StartedAt), shorten(harmless(commandLine(p.Command)), 80))
		}
		return s.printTable(rows)
	})
}

func processState(exit *schemas.Exit) string {
	switch {
	case exit == nil:
		return "running"
	case exit.OOM:
		return "out of memory"
	case exit.TimedOut:
		return "timed out"
	}
	return fmt.Sprintf("exited %d", exit.ExitCode)
}

func sandboxKillCommand() *cobra.Command {
	var signal string
	cmd := &cobra.Command{
		Use:     "kill ID PROCESS...",
		Short:   "Send a signal to background processes",
		Example: "  rekindle sandbox kill -s TERM db service",
		Args:    takes(2, unlimited, "a sandbox's id and one or more processes; `rekindle sandbox ps ID` lists those"),
	}
	cmd.Flags().StringVarP(&signal, "signal", "s", "KILL", "the `SIGNAL`, by name or number")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		return s.forEach(args[1:], func(process string) error {
			if err := s.Sandbox(args[0]).Signal(ctx, process, signal); err != nil {
				return err
			}
			return s.printLine(process)
		})
	})
}
