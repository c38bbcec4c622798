package attempt

import (
	"cmp"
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

// AnswerTimeout is how long a guest has to answer what needs no work, such as a SIGKILL.
const AnswerTimeout = 20 * time.Second

// Stop is the runner's reason for ending an attempt. Whatever the command does
// after it, exit 0 included, the attempt has this outcome.
type Stop struct {
	Outcome schemas.Outcome
	Message string
}

func (s *Stop) Error() string { return s.Message }

// The reasons that apply to every attempt.
var (
	ErrCancelled = &Stop{schemas.OutcomeCancelled, "cancelled"}
	ErrDrained   = &Stop{schemas.OutcomeDrained, "its runner was stopped"}
)

// UntilStopped returns a context that a cancellation or a drain ends, with a *Stop as its cause.
func (a *Attempt) UntilStopped(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-ctx.Done():
		case <-a.cancelled.done:
			cancel(ErrCancelled)
		case <-a.draining:
			cancel(ErrDrained)
		}
	}()
	return ctx, func() { cancel(nil) }
}

// Within returns a context for a wait on the guest, which may be broken or hostile. It ends
// after limit, with an error that begins with failure, such as "the guest did not answer".
// Time spent paused does not count.
func (a *Attempt) Within(ctx context.Context, limit time.Duration, failure string) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-ctx.Done():
		case <-a.Lease.After(ctx, limit):
			cancel(fmt.Errorf("%s within %s", failure, limit))
		}
	}()
	return ctx, func() { cancel(nil) }
}

// TransferTimeout is ample time to move a whole disk into the VM or out of it.
func (a *Attempt) TransferTimeout() time.Duration {
	return 10*time.Minute + time.Duration(a.Spec.Disk/schemas.GiB)*2*time.Minute
}

// CauseOr returns why ctx ended, if it has and err is not nil. Otherwise it returns err.
func CauseOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// fieldError is a failure to start that is about one field of the spec.
type fieldError struct {
	field string
	error
}

func (e fieldError) Unwrap() error { return e.error }

// Failure classifies an error that kept the command from starting or from ending.
func (a *Attempt) Failure(ctx context.Context, err error) ledger.Ending {
	if s, ok := errors.AsType[*Stop](err); ok {
		return ledger.Ending{Outcome: s.Outcome, Message: s.Message}
	}
	if errors.Is(err, ErrNoRoom) {
		return ledger.Ending{Outcome: schemas.OutcomeSetup, Message: err.Error(), Field: "memory"}
	}
	about, _ := errors.AsType[fieldError](err)
	if setup, ok := errors.AsType[*vm.SetupError](err); ok {
		e := ledger.Ending{Outcome: schemas.OutcomeSetup, Message: setup.Message, Permanent: true, Field: cmp.Or(about.field, setup.Field)}
		if setup.ExitCode != 0 {
			e.ExitCode = &setup.ExitCode
		}
		return e
	}
	lost, ok := errors.AsType[*vm.LostError](err)
	switch {
	case !ok:
		return ledger.Ending{
			Outcome: schemas.OutcomeSetup, Message: err.Error(), Field: about.field,
			Permanent: image.IsPermanent(err), RetryAfter: image.RetryAfter(err),
		}
	case lost.Cause == driver.HostOOM:
		return ledger.Ending{
			Outcome: schemas.OutcomeOOM, Message: "the host killed its VM for memory", HostOOM: true,
			ExitCode: new(killedCode), LargestRunner: a.LargestRunner(ctx),
		}
	}
	a.Log.Warn("VM lost", "cause", lost.Cause, "console", a.Mask.String(lost.Console))
	return ledger.Ending{Outcome: schemas.OutcomeLost, Message: lost.Error()}
}

// LargestRunner is the most memory that any runner on the attempt's queue has.
func (a *Attempt) LargestRunner(ctx context.Context) int64 {
	return a.fleet(ctx).Largest()
}

func (a *Attempt) fleet(ctx context.Context) ledger.Fleet {
	fleet, _ := RetryValue(ctx, func() (ledger.Fleet, error) { return a.Host.Backend.Ledger.Fleet(ctx) }) // fails only with ctx
	return fleet.Serving(a.Spec.Queue)
}
