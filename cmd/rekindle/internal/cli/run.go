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

	"github.com/rekindle-vm/rekindle/schemas"
)

// cancelTimeout is how long a second Ctrl-C waits for the server to hear of the first.
const cancelTimeout = 3 * time.Second

var errDetached = errors.New("detached")

// remedies are the flags of retry that help a task which ran out of something.
var remedies = map[schemas.Outcome]string{schemas.OutcomeOOM: "--memory SIZE", schemas.OutcomeTimeout: "--timeout TIME"}

type runOptions struct {
	taskFlags
	detach, remove bool
}

func runCommand() *cobra.Command {
	var opts runOptions
	cmd := &cobra.Command{
		Use:   "run [flags] IMAGE [CMD...]",
		Short: "Run a command in a fresh microVM and follow its output",
		Long: `Submit a task, follow its output and exit with its code.

Flags come before IMAGE; all that follows it is the command. IMAGE is a registry
reference, oci:PATH, docker-archive:PATH or docker-daemon:NAME.

A task has no stdin or terminal. --name, --cpus and --label work as in docker run,
and --file . fills the working folder with the current one.

The exit code is the command's own, such as 137 after an OOM kill. If it has none,
the code is 124 after a timeout, 125 if the task could not be run, 126 if its command
could not be started, 127 if that was not found, and 130 if it was cancelled.
Ctrl-C cancels the task; a second one leaves without waiting for it to stop.`,
		Example: `  rekindle run alpine echo hello
  rekindle run -m 128MiB --file crawl.py --file sites.csv --secret LLM_API_KEY python:3.13-slim python crawl.py
  rekindle run -d --id nightly --checkpoint-every 5m --network none docker-daemon:my-job`,
		Args:              takes(1, unlimited, "an image, and then the command if it is not the image's own"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().BoolVarP(&opts.detach, "detach", "d", false, "print the task's id and return at once")
	cmd.Flags().BoolVar(&opts.remove, "rm", false, "remove the task once it has ended")
	opts.register(cmd.Flags())
	return connected(cmd, opts.run)
}

func (o *runOptions) run(ctx context.Context, s session, args []string) error {
	if o.detach && o.remove {
		return errors.New("--rm needs run to see the task end, so it cannot be combined with --detach")
	}
	task, err := o.build(ctx, s.console, args)
	if err != nil {
		return err
	}
	if task.ID == "" {
		task.ID = schemas.NewID()
	}
	// Listening starts before the task exists, so that no Ctrl-C leaves it running unseen.
	interrupts := make(chan os.Signal, 2)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(interrupts)

	status, err := s.Submit(ctx, task)
	if err != nil {
		if ctx.Err() != nil {
			s.remark("interrupted; if the server had accepted the task, its id is %s", task.ID)
		}
		return err
	}
	if s.tick(""); o.detach {
		return s.printLine(status.ID)
	}
	if status.State.Final() {
		s.remark("task %s has already run; this is its output", status.ID)
	}
	return o.attend(context.WithoutCancel(ctx), s, status.ID, interrupts)
}

// attend stays with a task until it ends or the user leaves.
func (o *runOptions) attend(ctx context.Context, s session, id string, interrupts <-chan os.Signal) error {
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	go s.cancelOnInterrupt(ctx, id, interrupts, leave)

	status, err := s.followToEnd(ctx, id)
	if errors.Is(context.Cause(ctx), errDetached) {
		s.remark("detached; `rekindle status %s` tells whether the task has stopped", id)
		return ExitError{Code: exitInterrupted}
	}
	if err != nil {
		return fmt.Errorf("follow task %s: %w", id, err)
	}
	// A command that exits with an error has said why itself.
	if status.State != schemas.StateSucceeded && lastAttempt(status).Outcome != schemas.OutcomeExit {
		s.remark("%s", ending(status))
	}
	if flag := remedies[lastAttempt(status).Outcome]; flag != "" && status.State == schemas.StateFailed && !o.remove {
		s.remark("to give it more and go on from its last checkpoint: rekindle retry %s %s", flag, id)
	}
	if o.remove {
		if err := s.Remove(ctx, id); err != nil {
			return err
		}
	}
	return exitOf(status)
}

func (s session) cancelOnInterrupt(ctx context.Context, id string, interrupts <-chan os.Signal, leave context.CancelCauseFunc) {
	interrupted := func() bool {
		select {
		case <-interrupts:
			return true
		case <-ctx.Done():
			return false
		}
	}
	if !interrupted() {
		return
	}
	s.remark("cancelling task %s; press Ctrl-C again to leave without waiting", id)
	asked := make(chan struct{})
	go func() {
		defer close(asked)
		if _, err := s.Cancel(ctx, id); err != nil && ctx.Err() == nil {
			s.remark("cancel task %s: %v", id, err)
		}
	}()
	if !interrupted() {
		return
	}
	// Two signals can come at once, as from timeout(1), and must not overtake the request.
	select {
	case <-asked:
	case <-time.After(cancelTimeout):
		s.remark("the server has not confirmed the cancellation; repeat it with `rekindle cancel %s`", id)
	}
	leave(errDetached)
}
