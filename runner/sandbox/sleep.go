package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/internal/httpapi"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// callGrace is how long the calls that a sleep cuts off have to wind up.
	callGrace = 2 * time.Second
	// processGrace is how long processes have to end, if there is no snapshot to keep them.
	processGrace = 10 * time.Second
	// refusalLasts is how long a failure to sleep is the answer to those who ask for it. A server's timers ask once a second.
	refusalLasts = 2 * time.Second
)

var errSleepAsked = errors.New("it was put to sleep")

// Sleep asks the sandbox to sleep, and is to be repeated until it has. It reports
// false if the sandbox has just stayed awake, since its files could not be saved.
func (s *Sandbox) Sleep() bool {
	if s.refusesToSleep() {
		return false
	}
	select {
	case s.sleepAsked <- struct{}{}:
	default: // it is booting, or on its way to sleep
	}
	return true
}

func (s *Sandbox) refusesToSleep() bool {
	at := s.stayedAwake.Load()
	return at != nil && time.Since(*at) < refusalLasts
}

// sleep saves the files, and keeps the processes in a snapshot if it can. Unless the
// sandbox is drained, its files were saved just before, and a failure loses little.
func (s *Sandbox) sleep(ctx context.Context, calls *httpapi.Handler, why string, drained bool) ledger.Ending {
	err := s.Snapshots.Unavailable()
	if err == nil {
		if drained {
			calls.Move()
		}
		calls.Close()
		if err = s.snapshot(ctx); err == nil {
			return ledger.Ending{Outcome: ledger.OutcomeSlept, Message: why}
		}
	}
	why = fmt.Sprintf("%s; its processes were stopped for lack of a snapshot (%v)", why, err)

	s.stopService(ctx)
	grace, done := s.Within(ctx, processGrace, "its processes did not end")
	_ = s.VM.Terminate(grace) // whatever still runs is frozen for the save
	done()
	calls.Close()
	switch err := s.saveFiles(ctx); {
	case err == nil:
		return ledger.Ending{Outcome: ledger.OutcomeSlept, Message: why}
	case !drained:
		return ledger.Ending{Outcome: ledger.OutcomeSlept, Message: fmt.Sprintf("%s; what they wrote as they ended could not be saved: %v", why, err)}
	default:
		return ledger.Ending{Outcome: schemas.OutcomeLost, Message: fmt.Sprintf("%s, and its files could not be saved: %v", why, err)}
	}
}

// snapshot closes the VM, unless it fails. A checkpoint goes first, for a runner that cannot use the snapshot.
func (s *Sandbox) snapshot(ctx context.Context) error {
	s.idle.awaitCalls(callGrace)
	if err := s.saveFiles(ctx); err != nil {
		return err
	}
	err := s.Snapshots.Leave(ctx, ctx, 0, func(capture *attempt.Capture) attempt.Commit {
		return func(ctx, copying context.Context) error { return capture.Commit(ctx, copying, nil) }
	})
	if err != nil {
		return err
	}
	// Each sleep adds to the chain, and no timer shortens it.
	unhurried, done := s.UntilStopped(ctx)
	defer done()
	if err := s.Snapshots.Compact(ctx, unhurried); err != nil && unhurried.Err() == nil {
		s.Log.Warn("keep a long chain of snapshots", "error", err)
	}
	return nil
}

func (s *Sandbox) saveFiles(ctx context.Context) error {
	call, done := s.Within(ctx, s.TransferTimeout(), "the files were not saved")
	defer done()
	return attempt.CauseOr(call, s.Checkpoints.CommitFiles(ctx, call))
}
