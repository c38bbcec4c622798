package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

type execOptions struct {
	exec             schemas.Exec
	terminal, detach bool
}

func sandboxExecCommand() *cobra.Command {
	var opts execOptions
	cmd := &cobra.Command{
		Use:   "exec [flags] ID CMD...",
		Short: "Run a command in a sandbox",
		Long: `Run a command in a sandbox, pass on its output and exit with its code.

Flags come before ID. The exit code is 124 after --timeout, 125 if the sandbox
could not be used, 126 if the command could not be started and 127 if it was not
found. Ctrl-C interrupts the command; a second one kills it. With -it every key
goes to the command, except that Ctrl-P Ctrl-Q leaves it in the background.`,
		Example: `  rekindle sandbox exec chat pip install pandas
  rekindle sandbox exec -it chat sh
  rekindle sandbox exec -i chat wc -l < sites.csv
  rekindle sandbox exec -d chat python -m http.server`,
		Args: takes(2, unlimited, "a sandbox's id, and then a command"),
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.BoolVarP(&opts.exec.OpenStdin, "interactive", "i", false, "pass on standard input")
	flags.BoolVarP(&opts.terminal, "tty", "t", false, "give the command a terminal")
	flags.BoolVarP(&opts.detach, "detach", "d", false, "leave it in the background, and print its process id")
	flags.FuncP("env", "e", "set a variable: `NAME=VALUE`, or NAME to pass on yours (repeatable)", setEnv(&opts.exec.Env))
	flags.Func("env-file", "set the variables in the dotenv `FILE` (repeatable)", setEnvFile(&opts.exec.Env))
	flags.StringVarP(&opts.exec.Workdir, "workdir", "w", "", withDefault("the working `FOLDER`", "the sandbox's"))
	flags.StringVarP(&opts.exec.User, "user", "u", "", withDefault("run as `USER[:GROUP]`", "the sandbox's"))
	flags.Var(durationValue(&opts.exec.Timeout), "timeout", withDefault("kill it after this `TIME`", "never"))
	return connected(cmd, opts.run)
}

func (o *execOptions) run(ctx context.Context, s session, args []string) error {
	box, exec := s.Sandbox(args[0]), o.exec
	if exec.Command = args[1:]; exec.Command[0] == "--" {
		exec.Command = exec.Command[1:]
	} else if len(exec.Command[0]) > 1 && exec.Command[0][0] == '-' {
		return fmt.Errorf("%s comes after the sandbox's id, where the command starts; put flags before the id", exec.Command[0])
	}
	if o.terminal {
		exec.Terminal = new(s.terminalSize())
	}
	signals, stop := catchSignals()
	defer stop()
	process, err := box.Start(ctx, exec)
	if refusal, ok := errors.AsType[*client.Problem](err); ok && refusal.ExitCode != 0 {
		s.remark("%v", err)
		return ExitError{Code: refusal.ExitCode}
	} else if err != nil {
		return err
	}
	if o.detach {
		return s.printLine(process.ID)
	}

	ctx = context.WithoutCancel(ctx) // from here on, signals are for the command
	exit, err := s.attach(ctx, box, process, exec.OpenStdin, signals)
	if !errors.Is(err, errDetached) {
		s.removeProcess(ctx, box, process.ID, err == nil)
	}
	return s.concludeProcess(box, process, exit, err)
}

// removeProcess kills a command that is being left, or frees the output of one that has ended.
func (s session) removeProcess(ctx context.Context, box *client.Sandbox, id string, ended bool) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err := box.RemoveProcess(ctx, id)
	if err != nil && !ended && !errors.Is(err, client.ErrNotFound) && !errors.Is(err, client.ErrLost) {
		s.remark("the command may still be running; `rekindle sandbox kill %s %s` ends it", box.ID(), id)
	}
}

// concludeProcess turns the end of an attachment into the end of this program.
func (s session) concludeProcess(box *client.Sandbox, process schemas.Process, exit schemas.Exit, err error) error {
	switch {
	case errors.Is(err, errDetached):
		s.remark("detached; `rekindle sandbox attach -i %s %s` goes back", box.ID(), process.ID)
		return nil
	case err != nil:
		return err
	case exit.TimedOut:
		s.remark("the command was killed at its timeout")
		return ExitError{Code: exitTimedOut}
	case exit.OOM:
		s.remark("the command ran out of memory; the sandbox lives on")
	}
	if exit.ExitCode != 0 {
		return ExitError{Code: exit.ExitCode}
	}
	return nil
}
