// Package sandbox is the policy of a sandbox's attempt: serve calls, save files as
// they change, and go to sleep when nobody has called for a while.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/internal/e2bapi"
	"github.com/rekindle-vm/rekindle/runner/internal/httpapi"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// rateLimitWait is how long a caller is kept waiting for a registry that limits its pulls.
const rateLimitWait = 15 * time.Second

// Sandbox is a sandbox from the time it is woken until it next sleeps.
type Sandbox struct {
	*attempt.Attempt
	sandboxSpec schemas.SandboxSpec
	idle        idleTracker
	service     *vm.Background // nil if there is none

	// sleepAsked is received from while the sandbox is open. stayedAwake is when it last failed to do as asked.
	sleepAsked  chan struct{}
	stayedAwake atomic.Pointer[time.Time]
	// evicted has a value once Evict has closed the sandbox. booted says that it has a VM.
	evicted chan struct{}
	booted  atomic.Bool
	ready   chan struct{}
	// reloads is received from while the sandbox is open, and each is then sent its outcome.
	reloads chan chan<- error
	forks   forkQueue
}

// New returns the sandbox of an attempt. It takes calls once Run has booted it.
func New(a *attempt.Attempt) *Sandbox {
	return &Sandbox{
		Attempt: a, sandboxSpec: a.Claim.Entry.Sandbox.SandboxSpec, idle: idleTracker{clock: a.Lease.Held},
		sleepAsked: make(chan struct{}), evicted: make(chan struct{}, 1), ready: make(chan struct{}),
		reloads: make(chan chan<- error), forks: newForkQueue(),
	}
}

// Run boots the sandbox and serves it, until it is idle, drained or lost.
func (s *Sandbox) Run(ctx context.Context) error {
	policy := attempt.Policy{
		Env:             map[string]string{"REKINDLE_SANDBOX_ID": s.Spec.ID},
		WarningsPersist: true, OutlivesCommands: true, Forkable: true, RateLimitWait: rateLimitWait, Run: s.host,
	}
	if template := s.Claim.Entry.Sandbox.Template; template != "" {
		maps.Copy(policy.Env, map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": s.Spec.ID, "E2B_TEMPLATE_ID": template})
	}
	if seed := s.Claim.Entry.Sandbox.Seed; seed != nil {
		scope := checkpoint.Scope{ID: s.sandboxSpec.FromTask, Incarnation: seed.Incarnation}
		policy.Seed = &attempt.Seed{Scope: scope, Files: seed.Files, Secrets: seed.Secrets}
	}
	_, err := s.Attempt.Run(ctx, policy)
	return err
}

// Ready is closed once the ledger says where the sandbox takes calls.
func (s *Sandbox) Ready() <-chan struct{} { return s.ready }

// Touch keeps the sandbox awake for a call that is on its way. It reports false
// if the sandbox is not open.
func (s *Sandbox) Touch() bool { return s.idle.announce() }

// Serve serves a call, during which the sandbox is in use unless that is only a peek. It
// reports false, and leaves the request unread, if the sandbox is not open.
func (s *Sandbox) Serve(w http.ResponseWriter, r *http.Request) bool {
	if api.IsPeek(r) {
		return s.serve(s.idle.current(), w, r)
	}
	handler, end := s.idle.begin()
	if handler == nil {
		return false
	}
	defer end()
	return s.AwaitRoom(r.Context()) != nil || s.serve(handler, w, r)
}

func (s *Sandbox) serve(handler http.Handler, w http.ResponseWriter, r *http.Request) (open bool) {
	// As with a task, nothing may happen in its name unless the lease is known to hold.
	if handler != nil && s.Lease.Await(r.Context()) == nil {
		handler.ServeHTTP(w, r)
	}
	return handler != nil
}

func (s *Sandbox) host(ctx context.Context) ledger.Ending {
	hooks := vm.Hooks{
		Checkpoint: func(call context.Context, state []byte) error { return s.Checkpoints.CommitState(ctx, call, state) },
	}
	if err := s.startProcesses(ctx, hooks); err != nil {
		return s.Failure(ctx, err)
	}
	e2b := e2bapi.New(e2bapi.Config{VM: s.VM, Mask: s.Mask, Hooks: hooks, VCPUs: s.Spec.VCPUs})
	if s.Claim.Entry.Sandbox.Template != "" { // others are measured only when someone asks
		defer attempt.Background(ctx, e2b.Measure)()
	}
	calls := httpapi.New(httpapi.Config{VM: s.VM, Mask: s.Mask, Hooks: hooks, Dial: s.dial, E2B: e2b})
	defer calls.Close()
	defer s.idle.close()
	s.idle.open(calls)
	s.booted.Store(true)
	if err := attempt.Retry(ctx, func() error { return s.Claim.SetAddress(ctx, s.Host.Address) }); err != nil {
		return s.Failure(ctx, err)
	}
	close(s.ready)

	stopGrowth, stopSaving := s.startGrowth(ctx), s.startAutosave(ctx, s.sandboxSpec.CheckpointEvery)
	stop := func() {
		stopSaving()
		stopGrowth()
	}
	defer stop()
	for {
		stopped := s.awaitIdle(ctx)
		why := fmt.Sprintf("idle for %s", s.sandboxSpec.IdleTimeout)
		switch {
		case errors.Is(stopped, errForkAsked):
			stopSaving()
			s.fork(ctx)
			stopSaving = s.startAutosave(ctx, s.sandboxSpec.CheckpointEvery)
			continue
		case errors.Is(stopped, attempt.ErrDrained):
			s.idle.close()
			stop()
			return s.sleep(ctx, calls, attempt.ErrDrained.Message, true)
		case errors.Is(stopped, errSleepAsked), errors.Is(stopped, errEvicted):
			s.idle.close()
			why = stopped.Error()
		case stopped != nil:
			return s.Failure(ctx, stopped)
		case s.sandboxSpec.OnIdle == schemas.IdleDelete:
			s.Log.Info("deleting the idle sandbox")
			s.Discard()
			return ledger.Ending{}
		}
		// Save before anything is stopped: a sandbox whose files do not fit the store stays awake.
		if s.saveFiles(ctx) == nil {
			stop()
			return s.sleep(ctx, calls, why, false)
		}
		s.Reports.Flush()
		s.stayedAwake.Store(new(time.Now()))
		s.idle.open(calls)
	}
}

// startGrowth grants memory for as long as the runner has room, until stop has returned.
func (s *Sandbox) startGrowth(ctx context.Context) (stop func()) {
	return attempt.Background(ctx, func(awake context.Context) {
		if s.Grow(ctx, awake) > 0 {
			s.Reports.Warn(fmt.Sprintf("memory stays at %s: its runner has no room", schemas.Size(s.VM.Grant())))
			s.EndGrowth(awake)
		}
	})
}

// awaitIdle returns nil once the sandbox has closed for being idle, or else why it must stop or be forked.
func (s *Sandbox) awaitIdle(ctx context.Context) error {
	ctx, done := s.UntilStopped(ctx)
	defer done()
	for {
		left := s.idle.closeIfIdle(time.Duration(s.sandboxSpec.IdleTimeout))
		if left <= 0 {
			return nil
		}
		waiting, stopWaiting := context.WithCancel(ctx)
		var err error
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-s.VM.Done():
			err = s.VM.Err()
		case <-s.sleepAsked:
			err = errSleepAsked
		case <-s.evicted:
			err = errEvicted
		case <-s.forks.asked:
			err = errForkAsked
		case outcome := <-s.reloads:
			outcome <- s.reload(ctx)
		case <-s.Lease.After(waiting, left):
		}
		if stopWaiting(); err != nil {
			return err
		}
	}
}

// Reload puts a change of the spec in force. It reports false if the sandbox is not open, and is then to be repeated.
func (s *Sandbox) Reload() bool {
	outcome := make(chan error, 1)
	select {
	case s.reloads <- outcome:
		return <-outcome == nil
	default:
		return false
	}
}

func (s *Sandbox) reload(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	entry, err := s.Host.Backend.Ledger.Get(ctx, s.Claim.Entry.ID)
	if err != nil || entry.Token != s.Claim.Entry.Token {
		return cmp.Or(err, ledger.ErrFenced)
	}
	rules, err := entry.VM.Network.Rules()
	if err == nil {
		s.sandboxSpec.IdleTimeout = entry.Sandbox.IdleTimeout
		s.VM.SetNetwork(rules)
	}
	return err
}
