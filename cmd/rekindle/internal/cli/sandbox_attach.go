package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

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
		Args:    takes(2, 2, "a sandbox's id and a process's; `rekindle sandbox ps ID` lists those"),
	}
	cmd.Flags().BoolVarP(&interactive, "interactive", "i", false, "pass on standard input, if the process was started with -i or -t")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		box := s.Sandbox(args[0])
		process, err := box.Process(ctx, args[1])
		if err != nil {
			return err
		}
		exit, err := s.attach(ctx, box, process, interactive, nil)
		return s.concludeProcess(box, process, exit, err)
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
		Stdout: s.stdout, Stderr: s.stderr, Signals: passOn(ctx, signals, leave),
		Skipped: func(bytes int64) {
			lost += bytes
			s.remark("%s of output are missing here", schemas.Size(bytes))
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
		streams.Stdin = &keyboard{keys: s.stdin, detach: func() { leave(errDetached) }}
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

// passOn gives the command the first INT or TERM. Any other signal, or a second one, leaves it.
func passOn(ctx context.Context, signals <-chan os.Signal, leave context.CancelCauseFunc) <-chan string {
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
