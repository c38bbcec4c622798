package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// cancelTimeout is how long a second Ctrl-C waits for the first one's request to reach the server.
const cancelTimeout = 3 * time.Second

var errDetached = errors.New("detached")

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

Memory starts at --memory and doubles as the task needs it, up to --max-memory.
If its runner stops or dies, the task continues from a snapshot of its whole VM.

The exit code is the command's own, such as 137 after an OOM kill. If it has none,
the code is 124 after a timeout, 125 if the task could not be run, 126 if its command
could not be started, 127 if that was not found, and 130 if it was cancelled.
If some output was lost, the code is 125 even if the task succeeded.
Ctrl-C cancels the task; a second one leaves without waiting for it to stop.`,
		Example: `  rekindle run alpine echo hello
  rekindle run -m 128MiB --file crawl.py --file sites.csv --secret LLM_API_KEY python:3.13-slim python crawl.py
  rekindle run -d --id nightly --checkpoint-every 5m --network none docker-daemon:my-job`,
		Args:              argCount(1, unlimited, "an image, and then the command if it is not the image's own"),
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
			s.notify("interrupted; if the server had accepted the task, its id is %s", task.ID)
		}
		return err
	}
	if s.setStatus(""); o.detach {
		return s.printLine(status.ID)
	}
	if status.State.Final() {
		s.notify("task %s has already run; this is its output", status.ID)
	}
	return o.followTask(context.WithoutCancel(ctx), s, status.ID, interrupts)
}

// followTask follows a task until it ends or the user detaches.
func (o *runOptions) followTask(ctx context.Context, s session, id string, interrupts <-chan os.Signal) error {
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	go s.cancelOnInterrupt(ctx, id, interrupts, leave)

	status, err := s.followToEnd(ctx, id)
	if errors.Is(context.Cause(ctx), errDetached) {
		s.notify("detached; `rekindle status %s` tells whether the task has stopped", id)
		return ExitError{Code: exitInterrupted}
	}
	if err != nil {
		return fmt.Errorf("follow task %s: %w", id, err)
	}
	// A command that exits with an error has said why itself.
	if status.State != schemas.StateSucceeded && lastAttempt(status).Outcome != schemas.OutcomeExit {
		s.notify("%s", describeEnd(status))
	}
	if status.State == schemas.StateFailed && lastAttempt(status).Outcome != schemas.OutcomeExit && !o.remove {
		s.advise(status)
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
	s.notify("cancelling task %s; press Ctrl-C again to leave without waiting", id)
	requested := make(chan struct{})
	go func() {
		defer close(requested)
		if _, err := s.Cancel(ctx, id); err != nil && ctx.Err() == nil {
			s.notify("cancel task %s: %v", id, err)
		}
	}()
	if !interrupted() {
		return
	}
	// Two signals can come at once, as from timeout(1), and must not overtake the request.
	select {
	case <-requested:
	case <-time.After(cancelTimeout):
		s.notify("the server has not confirmed the cancellation; repeat it with `rekindle cancel %s`", id)
	}
	leave(errDetached)
}

const (
	// waitPollInterval is how often run asks what its task is waiting for.
	waitPollInterval = 2 * time.Second
	// repeatInterval spaces out notices that differ only in their numbers, as a countdown's do.
	repeatInterval = 15 * time.Second
)

var numbers = regexp.MustCompile(`[0-9.]+`)

// followToEnd prints a task's output, and reports whatever delays it.
func (s session) followToEnd(ctx context.Context, id string) (schemas.Status, error) {
	g, following := errgroup.WithContext(ctx)
	var retried atomic.Value // the reason for the last retry, with which the status's message begins
	retried.Store("")
	var waits sync.WaitGroup
	waits.Go(func() { s.reportWaits(following, id, &retried) })
	defer waits.Wait()
	g.Go(func() error { return s.printLogs(following, id, client.LogOptions{Follow: true}, false) })
	g.Go(func() error { return s.reportEvents(following, id, &retried) })
	if err := g.Wait(); err != nil {
		return schemas.Status{}, err
	}
	return s.Wait(ctx, id)
}

func (s session) reportEvents(ctx context.Context, id string, retried *atomic.Value) error {
	for e, err := range s.Events(ctx, id) {
		if err != nil {
			return err
		}
		if e.Type == schemas.EventRetrying {
			retried.Store(e.Message)
		}
		if isRemarkable(e) {
			s.notify("%s", describe(e))
		}
	}
	return nil
}

// isRemarkable reports whether an event is worth a line amid a task's output.
func isRemarkable(e schemas.Event) bool {
	switch e.Type {
	case schemas.EventRetrying, schemas.EventWaiting, schemas.EventWarning, schemas.EventGrew, schemas.EventCancelling:
		return true
	default:
		return e.Type == schemas.EventStarted && e.Attempt > 1
	}
}

// reportWaits polls, because the reason for a wait changes with the fleet and has no event.
func (s session) reportWaits(ctx context.Context, id string, retried *atomic.Value) {
	var reasons reasonFilter
	var advised string
	for interval := waitPollInterval / 4; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		status, err := s.Status(ctx, id) // the followers report failures
		reason := strings.TrimLeft(strings.TrimPrefix(status.Message, retried.Load().(string)), "; ")
		if interval = min(2*interval, waitPollInterval); err != nil || status.State.Final() || status.Cancelling {
			reason = ""
		}
		shown := s.setStatus(reason) && reason != ""
		if shown {
			interval = waitPollInterval / 4
		} else if shown = interval == waitPollInterval && reasons.allow(reason); shown {
			s.notify("task %s is %s: %s", id, status.State, reason)
		}
		if a := status.Advice; shown && a != nil && a.Action != "" && a.Text != advised {
			advised = a.Text
			s.advise(status)
		}
	}
}

// reasonFilter keeps the reason for a wait from being printed again and again.
type reasonFilter struct {
	last   string
	lastAt time.Time
}

// allow reports whether a reason is worth printing, and if so records it.
func (f *reasonFilter) allow(reason string) bool {
	alike := numbers.ReplaceAllString(reason, "") == numbers.ReplaceAllString(f.last, "")
	if reason == "" || reason == f.last || alike && time.Since(f.lastAt) < repeatInterval {
		return false
	}
	f.last, f.lastAt = reason, time.Now()
	return true
}
