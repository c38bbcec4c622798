package attempt

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/internal/session"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// sleepGrace is how long a sandbox's background processes have to end before it sleeps.
const sleepGrace = 10 * time.Second

// Touch keeps a sandbox awake for a call that is on its way. It reports false
// if the sandbox is not open.
func (a *Attempt) Touch() bool { return a.door.knock() }

// Serve serves a call to a sandbox, which is in use meanwhile. It reports false,
// and leaves the request unread, if the sandbox is not open.
func (a *Attempt) Serve(w http.ResponseWriter, r *http.Request) bool {
	handler, leave := a.door.enter()
	if handler == nil {
		return false
	}
	defer leave()
	// As with a task, nothing may happen in its name unless the lease is known to hold.
	if a.lease.Await(r.Context()) == nil {
		handler.ServeHTTP(w, r)
	}
	return true
}

// hostSandbox serves a sandbox until it is idle, drained or lost.
func (a *Attempt) hostSandbox(ctx context.Context, m *machine) ledger.Ending {
	s, err := a.startSession(ctx, m)
	if err != nil {
		return a.failure(ctx, err)
	}
	defer s.Close()
	defer a.door.shut()
	a.door.open(s)
	if err := insist(ctx, func() error { return a.claim.Open(ctx, a.host.Address) }); err != nil {
		return a.failure(ctx, err)
	}

	settings := a.claim.Task.Sandbox.WithDefaults()
	stopSaving := a.startAutosave(ctx, m, settings.CheckpointEvery)
	defer stopSaving()
	for {
		stopped := a.awaitIdle(ctx, m, time.Duration(settings.IdleTimeout))
		switch {
		case errors.Is(stopped, stopDrained):
			a.door.shut()
			stopSaving()
			return a.sleep(ctx, m, s, stopDrained.message, false)
		case stopped != nil:
			return a.failure(ctx, stopped)
		case settings.OnIdle == schemas.IdleDelete:
			a.discarded = true
			return ledger.Ending{}
		}
		// Save before anything is stopped: a sandbox whose files do not fit the store stays awake.
		if a.saveFiles(ctx, m) == nil {
			stopSaving()
			return a.sleep(ctx, m, s, fmt.Sprintf("idle for %s", settings.IdleTimeout), true)
		}
		a.door.open(s)
	}
}

// startAutosave saves the files as they change, until stop has returned.
func (a *Attempt) startAutosave(ctx context.Context, m *machine, every schemas.Interval) (stop func()) {
	awake, cancel := context.WithCancel(ctx)
	var saving sync.WaitGroup
	if every != schemas.Off {
		saver := &autosaver{checkpoints: m.checkpoints, every: time.Duration(every)}
		saving.Go(func() { saver.run(ctx, awake) })
	}
	return func() {
		cancel()
		saving.Wait()
	}
}

func (a *Attempt) startSession(ctx context.Context, m *machine) (*session.Session, error) {
	cfg := session.Config{SpoolDir: a.host.SpoolDir, Mask: a.mask, Hooks: vm.Hooks{
		Checkpoint: func(call context.Context, state []byte) error { return m.checkpoints.commitForTask(ctx, call, state) },
	}}
	if a.claim.Task.Sandbox.Start {
		cfg.Service = &vm.Command{}
	} else if len(a.spec.Command) > 0 {
		cfg.Service = &vm.Command{Args: a.spec.Command}
	}
	starting, done := a.untilStopped(ctx)
	defer done()
	starting, started := a.within(starting, a.transferLimit(), "the service did not start")
	defer started()
	s, err := session.Start(starting, m.VM, cfg)
	return s, causeOr(starting, err)
}

// awaitIdle returns nil once the door has shut for want of use, or else why the sandbox must stop.
func (a *Attempt) awaitIdle(ctx context.Context, m *machine, timeout time.Duration) error {
	ctx, done := a.untilStopped(ctx)
	defer done()
	for left := timeout; left > 0; left = a.door.shutIfIdle(timeout) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-m.Done():
			return m.Err()
		case <-a.lease.After(ctx, left):
		}
	}
	return nil
}

// sleep stops the background processes, and saves what they have written since
// the files were saved, if they were.
func (a *Attempt) sleep(ctx context.Context, m *machine, s *session.Session, why string, saved bool) ledger.Ending {
	grace, done := a.within(ctx, sleepGrace, "its processes did not end")
	_ = m.Terminate(grace) // whatever still runs is frozen for the save
	done()
	s.Close()
	if err := a.saveFiles(ctx, m); err != nil && !saved {
		return ledger.Ending{Outcome: schemas.OutcomeLost, Message: fmt.Sprintf("%s, and its files could not be saved: %v", why, err)}
	}
	return ledger.Ending{Outcome: ledger.OutcomeSlept, Message: why}
}

func (a *Attempt) saveFiles(ctx context.Context, m *machine) error {
	call, done := a.within(ctx, a.transferLimit(), "the files were not saved")
	defer done()
	m.checkpoints.mu.Lock()
	defer m.checkpoints.mu.Unlock()
	return causeOr(call, m.checkpoints.commit(ctx, call, nil))
}
