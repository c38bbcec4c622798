package jobs

import (
	"context"
	"errors"
	"fmt"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// The kinds of error that a Service returns. Their texts are fit for users.
var (
	ErrNotFound = ledger.ErrNotFound
	// ErrConflict is a used id, or a task in the wrong state for the call.
	ErrConflict = ledger.ErrConflict
	ErrInvalid  = errors.New("invalid")
	ErrFull     = errors.New("full")
	// ErrUnavailable means that a store did not answer. The call can be repeated.
	ErrUnavailable = errors.New("unavailable")
	// ErrNoRoom means that no runner can host a sandbox just now.
	ErrNoRoom = errors.New("no room")
	// ErrLost means that a sandbox has died, and stays so until [Service.WakeSandbox] is called.
	ErrLost = errors.New("lost")
	// ErrPaused means that a sandbox's timer has ended its run, and that a visit does not begin another.
	ErrPaused = errors.New("paused")
)

// kindError is an error of one of those kinds, which reads as its cause alone.
type kindError struct{ kind, cause error }

func (e kindError) Error() string   { return e.cause.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.cause} }

func errorf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Errorf(format, args...)}
}

// classify gives a store's error its kind.
func classify(err error) error {
	for _, kind := range []error{nil, ErrNotFound, ErrConflict, ErrInvalid, ErrFull, ErrUnavailable, ErrNoRoom, ErrLost, ErrPaused, context.Canceled} {
		if errors.Is(err, kind) {
			return err
		}
	}
	if _, invalid := errors.AsType[*schemas.FieldError](err); invalid {
		return kindError{ErrInvalid, err}
	}
	for _, full := range []error{ledger.ErrFull, queue.ErrFull, checkpoint.ErrFull, disk.ErrFull} {
		if errors.Is(err, full) {
			return kindError{ErrFull, err}
		}
	}
	return kindError{ErrUnavailable, err}
}
