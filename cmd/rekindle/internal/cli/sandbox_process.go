package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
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
could not be used or output was lost, 126 if the command could not be started and
127 if it was not found. Ctrl-C interrupts the command; a second one kills it. With
-it every key goes to the command, except that Ctrl-P Ctrl-Q leaves it in the background.`,
		Example: `  rekindle sandbox exec chat pip install pandas
  rekindle sandbox exec -it chat sh
  rekindle sandbox exec -i chat wc -l < sites.csv
  rekindle sandbox exec -d chat python -m http.server`,
		Args: argCount(2, unlimited, "a sandbox's id, and then a command"),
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
		s.notify("%v", err)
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
	return s.processResult(box, process, exit, err)
}

// removeProcess kills a command that is still running, or frees the output of one that has ended.
func (s session) removeProcess(ctx context.Context, box *client.Sandbox, id string, ended bool) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err := box.RemoveProcess(ctx, id)
	if err != nil && !ended && !errors.Is(err, client.ErrNotFound) && !errors.Is(err, client.ErrLost) {
		s.notify("the command may still be running; `rekindle sandbox kill %s %s` ends it", box.ID(), id)
	}
}

// processResult turns the result of an attachment into this program's error and exit code.
func (s session) processResult(box *client.Sandbox, process schemas.Process, exit schemas.Exit, err error) error {
	switch {
	case errors.Is(err, errDetached):
		s.notify("detached; `rekindle sandbox attach -i %s %s` goes back", box.ID(), process.ID)
		return nil
	case err != nil:
		return err
	case exit.TimedOut:
		s.notify("the command was killed at its timeout")
		return ExitError{Code: exitTimedOut}
	case exit.OOM:
		s.notify("the command ran out of memory; the sandbox lives on")
	}
	if exit.ExitCode != 0 {
		return ExitError{Code: exit.ExitCode}
	}
	return nil
}

// exitBrokenPipe is how a shell reports a program that SIGPIPE has ended.
const exitBrokenPipe = 128 + int(syscall.SIGPIPE)

func sandboxAttachCommand() *cobra.Command {
	var interactive bool
	cmd := &cobra.Command{
		Use:   "attach ID PROCESS",
		Short: "Replay a background process's output, and follow it",
		Long: `Replay a background process's output, follow it, and exit with its code.

Ctrl-C leaves the process running. If it has a terminal and -i is set, Ctrl-C goes
to the process, and Ctrl-P Ctrl-Q leaves.`,
		Example: "  rekindle sandbox attach db service",
		Args:    argCount(2, 2, "a sandbox's id and a process's; `rekindle sandbox ps ID` lists those"),
	}
	cmd.Flags().BoolVarP(&interactive, "interactive", "i", false, "pass on standard input, if the process was started with -i or -t")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		box := s.Sandbox(args[0])
		process, err := box.Process(ctx, args[1])
		if err != nil {
			return err
		}
		exit, err := s.attach(ctx, box, process, interactive, nil)
		return s.processResult(box, process, exit, err)
	})
}

// catchSignals takes the signals that would end this program, and so leave its command running.
func catchSignals() (_ <-chan os.Signal, stop func()) {
	caught := make(chan os.Signal, 2)
	signal.Notify(caught, os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(caught, syscall.SIGHUP)
	}
	return caught, func() { signal.Stop(caught) }
}

// attach joins the console to a process, until that ends or the user leaves.
func (s session) attach(ctx context.Context, box *client.Sandbox, process schemas.Process, withInput bool, signals <-chan os.Signal) (schemas.Exit, error) {
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	var lost int64
	streams := client.Streams{
		Stdout: s.stdout, Stderr: s.stderr, Signals: forwardSignals(ctx, signals, leave),
		Skipped: func(bytes int64) {
			lost += bytes
			s.notify("%s of output are missing here", schemas.Size(bytes))
		},
	}
	if withInput {
		streams.Stdin = s.stdin
	}
	if process.Terminal {
		streams.Resize = s.watchSize(ctx)
	}
	if process.Terminal && withInput && isTerminal(s.stdin) {
		restore, err := s.makeRaw()
		if err != nil {
			return schemas.Exit{}, err
		}
		defer restore()
		streams.Stdin = &detachReader{keys: s.stdin, detach: func() { leave(errDetached) }}
	}
	exit, err := box.Attach(ctx, process.ID, streams)
	if errors.Is(err, context.Canceled) {
		err = context.Cause(ctx)
	} else if errors.Is(err, syscall.EPIPE) {
		err = ExitError{Code: exitBrokenPipe}
	} else if err == nil && lost > 0 {
		err = fmt.Errorf("%w; the command exited with code %d", &client.OutputLostError{Bytes: lost}, exit.ExitCode)
	}
	return exit, err
}

// forwardSignals forwards the first INT or TERM to the command. Any other signal, or a second one, ends the attachment.
func forwardSignals(ctx context.Context, signals <-chan os.Signal, leave context.CancelCauseFunc) <-chan string {
	passed := make(chan string, 1)
	go func() {
		for names := (map[os.Signal]string{os.Interrupt: "INT", syscall.SIGTERM: "TERM"}); ; names = nil {
			select {
			case <-ctx.Done():
				return
			case caught := <-signals:
				name, ok := names[caught]
				if !ok {
					leave(ExitError{Code: 128 + int(caught.(syscall.Signal))})
					return
				}
				passed <- name
			}
		}
	}()
	return passed
}

func sandboxPsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ps ID",
		Short: "List a sandbox's background processes, and the daemons that commands have left behind",
		Args:  argCount(1, 1, "a sandbox's id; `rekindle sandbox ls` lists those"),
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
			state := processState(p.Exit)
			if p.Detached {
				state += ", detached"
			}
			rows.add(p.ID, state, ago(p.StartedAt), shorten(sanitize(commandLine(p.Command)), 80))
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
		Args:    argCount(2, unlimited, "a sandbox's id and one or more processes; `rekindle sandbox ps ID` lists those"),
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
