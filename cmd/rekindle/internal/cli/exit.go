package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Exit codes, as timeout(1), docker and shells have them.
const (
	exitFailure     = 1
	exitTimedOut    = 124
	exitNotRun      = 125
	exitInterrupted = 130
)

// ExitError ends the program with Code. It is not printed, because the command has already reported the cause.
type ExitError struct{ Code int }

func (e ExitError) Error() string { return fmt.Sprintf("exit status %d", e.Code) }

// ExitCode returns the code to exit with after a command returned err.
func ExitCode(err error) int {
	if exit, ok := errors.AsType[ExitError](err); ok {
		return exit.Code
	}
	if f, ok := errors.AsType[*failure](err); ok {
		return f.code
	}
	if err != nil {
		return exitFailure
	}
	return 0
}

// failure is an error to print, with the code to exit with.
type failure struct {
	text  string
	cause error
	code  int
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.cause }

// failureCode keeps Rekindle's own failures apart from a task's, in the
// commands that exit with the task's code.
func failureCode(cmd *cobra.Command) int {
	switch cmd.Name() {
	case "run", "wait", "exec", "attach":
		return exitNotRun
	}
	return exitFailure
}

// exitOf returns nil only for a task that succeeded: one that was stopped may well have exited 0.
func exitOf(status schemas.Status) error {
	switch {
	case status.State == schemas.StateSucceeded:
		return nil
	case status.ExitCode != nil && *status.ExitCode > 0 && *status.ExitCode <= 255:
		return ExitError{Code: *status.ExitCode}
	case status.State == schemas.StateCancelled:
		return ExitError{Code: exitInterrupted}
	case lastAttempt(status).Outcome == schemas.OutcomeTimeout:
		return ExitError{Code: exitTimedOut}
	}
	return ExitError{Code: exitNotRun}
}

func lastAttempt(status schemas.Status) schemas.Attempt {
	if len(status.Attempts) == 0 {
		return schemas.Attempt{}
	}
	return status.Attempts[len(status.Attempts)-1]
}
