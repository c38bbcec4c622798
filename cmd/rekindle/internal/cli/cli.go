// Package cli holds the commands of rekindle that are clients of a server.
//
// Records go to stdout, as tables or with --json as JSON Lines, and notices go
// to stderr. A task's own output passes through untouched; any other text that
// a guest chose is sanitized before it reaches the terminal.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel/propagation"

	"github.com/rekindle-vm/rekindle/jobs/client"
)

// Commands returns the client commands, to be added to a root command.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		runCommand(), submitCommand(), lsCommand(), statusCommand(), logsCommand(), watchCommand(),
		waitCommand(), signalCommand(), cancelCommand(), retryCommand(), rmCommand(), cpCommand(), taskTrafficCommand(), runnersCommand(), whoamiCommand(),
	}
}

// withCommands makes cmd the parent of other commands.
func withCommands(cmd *cobra.Command, commands ...*cobra.Command) *cobra.Command {
	cmd.SuggestionsMinimumDistance = 2
	// Without a body of its own, a mistyped command would print the help and exit 0.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		text := fmt.Sprintf("%s has no command %q", cmd.Name(), args[0])
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			text += fmt.Sprintf("; did you mean %q?", near[0])
		}
		return usageError(cmd, text)
	}
	cmd.AddCommand(commands...)
	return cmd
}

// session is what a running command works with.
type session struct {
	*client.Client
	*console
}

// action is the body of a command. Ctrl-C ends its context.
type action func(ctx context.Context, s session, args []string) error

// connected gives cmd the flags that say where the server is, and act as its body.
func connected(cmd *cobra.Command, act action) *cobra.Command {
	var server serverFlags
	server.register(cmd)
	cmd.Flags().SortFlags = false
	cmd.SetFlagErrorFunc(FlagError)
	completeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cmd.SilenceUsage = true
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": os.Getenv("TRACEPARENT")})

		s := session{console: newConsole(cmd)}
		var err error
		if s.Client, err = server.connect(s.console); err == nil {
			err = act(ctx, s, args)
		}
		s.setStatus("")
		return userError(cmd, err)
	}
	return cmd
}

// userError turns a command's error into one that is fit to print.
func userError(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	if exit, ok := errors.AsType[ExitError](err); ok {
		return exit
	}
	if errors.Is(err, context.Canceled) {
		return ExitError{Code: exitInterrupted}
	}
	return &failure{text: sanitize(err.Error()) + unknownTaskAdvice(err) + advice(err), cause: err, code: failureCode(cmd)}
}

// forEach goes on past a task that the server refuses, as rm does past a missing file.
func (s session) forEach(ids []string, act func(id string) error) error {
	var result error
	for _, id := range ids {
		err := act(id)
		if errors.Is(err, client.ErrNotFound) || errors.Is(err, client.ErrConflict) {
			s.notify("%v%s", err, unknownTaskAdvice(err))
			result = ExitError{Code: exitFailure}
		} else if err != nil {
			return err
		}
	}
	return result
}
