package attempt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// killedCode is the exit code of a process that SIGKILL ended.
const killedCode = 128 + 9

// stop is the runner's reason for ending an attempt. Whatever the command does
// after it, exit 0 included, the attempt has this outcome.
type stop struct {
	outcome schemas.Outcome
	message string
}

func (s *stop) Error() string { return s.message }

var (
	stopCancelled = &stop{schemas.OutcomeCancelled, "cancelled"}
	stopDrained   = &stop{schemas.OutcomeDrained, "its runner was stopped"}
)

// untilStopped returns a context that a cancellation or a drain ends, with a *stop as its cause.
func (a *Attempt) untilStopped(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-ctx.Done():
		case <-a.cancelled.c:
			cancel(stopCancelled)
		case <-a.draining:
			cancel(stopDrained)
		}
	}()
	return ctx, func() { cancel(nil) }
}

// within bounds a wait on the guest, which may be broken or hostile. Time spent
// paused does not count.
func (a *Attempt) within(ctx context.Context, limit time.Duration, what string) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-ctx.Done():
		case <-a.lease.After(ctx, limit):
			cancel(fmt.Errorf("%s within %s", what, limit))
		}
	}()
	return ctx, func() { cancel(nil) }
}

// transferLimit is ample time to move a whole disk into the VM or out of it.
func (a *Attempt) transferLimit() time.Duration {
	return 10*time.Minute + time.Duration(a.spec.Disk/schemas.GiB)*2*time.Minute
}

// causeOr prefers why a context ended to the error which that produced.
func causeOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// exited classifies the end of a command that the runner did not stop.
func (a *Attempt) exited(exit vm.Exit) ledger.Ending {
	e := ledger.Ending{Outcome: schemas.OutcomeSucceeded, ExitCode: &exit.Code, PeakMemory: exit.PeakMemory}
	switch {
	case exit.OOM:
		e.Outcome, e.Message = schemas.OutcomeOOM, fmt.Sprintf("ran out of memory at %s", schemas.Size(a.claim.Task.Memory))
	case exit.Code != 0:
		e.Outcome, e.Message = schemas.OutcomeExit, fmt.Sprintf("exited with code %d", exit.Code)
	}
	return e
}

// failure classifies an error that kept the command from starting or from ending.
func (a *Attempt) failure(ctx context.Context, err error) ledger.Ending {
	if s, ok := errors.AsType[*stop](err); ok {
		return ledger.Ending{Outcome: s.outcome, Message: s.message}
	}
	if setup, ok := errors.AsType[*vm.SetupError](err); ok {
		e := ledger.Ending{Outcome: schemas.OutcomeSetup, Message: setup.Message, Permanent: true}
		if setup.ExitCode != 0 {
			e.ExitCode = &setup.ExitCode
		}
		return e
	}
	lost, ok := errors.AsType[*vm.LostError](err)
	switch {
	case !ok:
		return ledger.Ending{Outcome: schemas.OutcomeSetup, Message: err.Error(), Permanent: image.IsPermanent(err), RetryAfter: image.RetryAfter(err)}
	case lost.Cause == driver.HostOOM:
		return ledger.Ending{
			Outcome: schemas.OutcomeOOM, Message: "the host's kernel killed its VM for memory",
			ExitCode: new(killedCode), LargestRunner: a.largestRunner(ctx),
		}
	}
	a.log.Warn("VM lost", "cause", lost.Cause, "console", a.mask.String(lost.Console))
	return ledger.Ending{Outcome: schemas.OutcomeLost, Message: lost.Error()}
}
