// Package sandbox is the policy of a sandbox's attempt: serve calls, save files as
// they change, and go to sleep when nobody has called for a while.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/internal/httpapi"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// sleepGrace is how long background processes have to end before their sandbox sleeps.
	sleepGrace = 10 * time.Second
	// rateLimitWait is how long a caller is kept waiting for a registry that limits its pulls.
	rateLimitWait = 15 * time.Second
)

// Sandbox is a sandbox from the time it is woken until it next sleeps.
type Sandbox struct {
	*attempt.Attempt
	sandboxSpec schemas.SandboxSpec
	idle        idleTracker
	service     *vm.Background // nil if there is none
}

// New returns the sandbox of an attempt. It takes calls once Run has booted it.
func New(a *attempt.Attempt) *Sandbox {
	return &Sandbox{Attempt: a, sandboxSpec: a.Claim.Entry.Sandbox.SandboxSpec, idle: idleTracker{clock: a.Lease.Held}}
}

// Run boots the sandbox and serves it, until it is idle, drained or lost.
func (s *Sandbox) Run(ctx context.Context) error {
	policy := attempt.Policy{
		Env:             map[string]string{"REKINDLE_SANDBOX_ID": s.Spec.ID},
		WarningsPersist: true, RateLimitWait: rateLimitWait, Run: s.host,
	}
	if seed := s.Claim.Entry.Sandbox.Seed; seed != nil {
		scope := checkpoint.Scope{ID: s.sandboxSpec.FromTask, Incarnation: seed.Incarnation}
		policy.Seed = &attempt.Seed{Scope: scope, Files: seed.Files, Secrets: seed.Secrets}
	}
	_, err := s.Attempt.Run(ctx, policy)
	return err
}

// Touch keeps the sandbox awake for a call that is on its way. It reports false
// if the sandbox is not open.
func (s *Sandbox) Touch() bool { return s.idle.announce() }

// Serve serves a call, during which the sandbox is in use. It reports false,
// and leaves the request unread, if the sandbox is not open.
func (s *Sandbox) Serve(w http.ResponseWriter, r *http.Request) bool {
	handler, end := s.idle.begin()
	if handler == nil {
		return false
	}
	defer end()
	// As with a task, nothing may happen in its name unless the lease is known to hold.
	if s.Lease.Await(r.Context()) == nil {
		handler.ServeHTTP(w, r)
	}
	return true
}

func (s *Sandbox) host(ctx context.Context) ledger.Ending {
	hooks := vm.Hooks{
		Checkpoint: func(call context.Context, state []byte) error { return s.Checkpoints.CommitState(ctx, call, state) },
	}
	if err := s.startService(ctx, hooks); err != nil {
		return s.Failure(ctx, err)
	}
	calls := httpapi.New(httpapi.Config{VM: s.VM, Mask: s.Mask, Hooks: hooks, Dial: s.dial})
	defer calls.Close()
	defer s.idle.close()
	s.idle.open(calls)
	if err := attempt.Retry(ctx, func() error { return s.Claim.SetAddress(ctx, s.Host.Address) }); err != nil {
		return s.Failure(ctx, err)
	}

	defer s.startGrowth(ctx)()
	stopSaving := s.startAutosave(ctx, s.sandboxSpec.CheckpointEvery)
	defer stopSaving()
	for {
		stopped := s.awaitIdle(ctx, time.Duration(s.sandboxSpec.IdleTimeout))
		switch {
		case errors.Is(stopped, attempt.ErrDrained):
			s.idle.close()
			stopSaving()
			return s.sleep(ctx, calls, attempt.ErrDrained.Message, false)
		case stopped != nil:
			return s.Failure(ctx, stopped)
		case s.sandboxSpec.OnIdle == schemas.IdleDelete:
			s.Log.Info("deleting the idle sandbox")
			s.Discard()
			return ledger.Ending{}
		}
		// Save before anything is stopped: a sandbox whose files do not fit the store stays awake.
		if s.saveFiles(ctx) == nil {
			stopSaving()
			return s.sleep(ctx, calls, fmt.Sprintf("idle for %s", s.sandboxSpec.IdleTimeout), true)
		}
		s.idle.open(calls)
	}
}

// startGrowth grants memory for as long as the runner has room, until stop has returned.
func (s *Sandbox) startGrowth(ctx context.Context) (stop func()) {
	awake, cancel := context.WithCancel(ctx)
	var growing sync.WaitGroup
	growing.Go(func() {
		if s.Grow(ctx, awake) > 0 {
			s.Reports.Warn(fmt.Sprintf("memory stays at %s: its runner has no room", schemas.Size(s.VM.Grant())))
			s.EndGrowth(awake)
		}
	})
	return func() {
		cancel()
		growing.Wait()
	}
}

// awaitIdle returns nil once the sandbox has closed for being idle, or else why it must stop.
func (s *Sandbox) awaitIdle(ctx context.Context, timeout time.Duration) error {
	ctx, done := s.UntilStopped(ctx)
	defer done()
	for left := timeout; left > 0; left = s.idle.closeIfIdle(timeout) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.VM.Done():
			return s.VM.Err()
		case <-s.Lease.After(ctx, left):
		}
	}
	return nil
}

// sleep stops the background processes, and saves the files. saved says that they were
// saved just before, so that a failure loses only what the processes wrote as they ended.
func (s *Sandbox) sleep(ctx context.Context, calls *httpapi.Handler, why string, saved bool) ledger.Ending {
	grace, done := s.Within(ctx, sleepGrace, "its processes did not end")
	_ = s.VM.Terminate(grace) // whatever still runs is frozen for the save
	done()
	calls.Close()
	switch err := s.saveFiles(ctx); {
	case err == nil:
		return ledger.Ending{Outcome: ledger.OutcomeSlept, Message: why}
	case saved:
		return ledger.Ending{Outcome: ledger.OutcomeSlept, Message: fmt.Sprintf("%s; what its processes wrote as they ended could not be saved: %v", why, err)}
	default:
		return ledger.Ending{Outcome: schemas.OutcomeLost, Message: fmt.Sprintf("%s, and its files could not be saved: %v", why, err)}
	}
}

func (s *Sandbox) saveFiles(ctx context.Context) error {
	call, done := s.Within(ctx, s.TransferTimeout(), "the files were not saved")
	defer done()
	return attempt.CauseOr(call, s.Checkpoints.CommitFiles(ctx, call))
}
