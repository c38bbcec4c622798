package jobs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// ForkSandbox returns a copy of a sandbox, once that can run a command. The parent stays awake or
// asleep. An empty id is a random one. The same id again is the same fork, and created is then false.
func (s *Service) ForkSandbox(ctx context.Context, parentID, id string) (_ schemas.Sandbox, created bool, _ error) {
	parent, err := s.SandboxEntry(ctx, parentID)
	if err != nil {
		return schemas.Sandbox{}, false, err
	}
	fork := ledger.Fork{ID: id, Incarnation: ledger.NewToken()}
	// What an E2B SDK has chosen for a random id and a short life must not expose this copy, or delete it.
	extras := fork.Of(parent).Extras
	if extras.AllPortsPublic, fork.Extras = false, &extras; extras.Timer.Action != "" {
		extras.Timer.Action, extras.Timer.WakesOnVisit = ledger.Pause, true
	}
	copies, err := s.Fork(ctx, parent, fork)
	if err != nil {
		return schemas.Sandbox{}, false, err
	}
	status, err := sandboxStatus(s.Start(ctx, copies[0]))
	return status, copies[0].Incarnation == fork.Incarnation, err
}

// Start wakes a fork. One that cannot start for the first time is not kept.
func (s *Service) Start(ctx context.Context, box *ledger.Entry) (*ledger.Entry, error) {
	box, err := s.backend.start(ctx, box)
	return box, classify(err)
}

// Fork records copies of a sandbox at one moment, and returns them asleep. If it fails, it keeps none.
func (s *Service) Fork(ctx context.Context, parent *ledger.Entry, forks ...ledger.Fork) ([]*ledger.Entry, error) {
	b, copies, missing := s.backend, make([]*ledger.Entry, len(forks)), []ledger.Fork(nil)
	for i := range forks {
		f := &forks[i]
		f.ID, f.Incarnation = cmp.Or(f.ID, schemas.NewID()), cmp.Or(f.Incarnation, ledger.NewToken())
		err := f.Of(parent).Spec.Validate()
		if err == nil {
			copies[i], err = b.Ledger.CheckFork(ctx, parent, *f)
		}
		if err != nil {
			return nil, classify(err)
		} else if copies[i] == nil {
			missing = append(missing, *f)
		}
	}
	if len(missing) == 0 {
		return copies, nil
	}

	// A caller who hangs up must not leave copies that nobody knows of.
	lasting := context.WithoutCancel(ctx)
	failure := cmp.Or(b.recordForks(lasting, parent, missing), ctx.Err())
	for i, f := range forks {
		var err error
		if copies[i], err = b.Ledger.CheckFork(lasting, parent, f); err != nil {
			failure = err
		} else if copies[i] == nil {
			failure = cmp.Or(failure, errorf(ErrNotFound, "%q was removed", f.ID))
		}
	}
	if failure == nil {
		return copies, nil
	}
	for i, box := range copies {
		if box != nil && box.Incarnation == forks[i].Incarnation {
			b.removeIfNeverRun(lasting, box)
		}
	}
	return nil, classify(failure)
}

// recordForks follows the parent as it wakes or falls asleep. While it has a VM, only its runner can fork it.
func (b *Backend) recordForks(ctx context.Context, parent *ledger.Entry, forks []ledger.Fork) (err error) {
	for w := (waker{Backend: b, began: time.Now()}); ; {
		fork := b.forkSleeping
		if parent.Token != "" {
			fork = w.forkRunning
		}
		if done, err := fork(ctx, parent, forks); done || err != nil {
			return err
		}
		if parent, err = w.poll(ctx, parent); err != nil {
			return err
		}
	}
}

func (w *waker) forkRunning(ctx context.Context, parent *ledger.Entry, forks []ledger.Fork) (done bool, _ error) {
	var reply queue.ForkReply
	err := w.ask(ctx, parent, func(ctx context.Context) (err error) {
		reply, err = w.Queue.Fork(ctx, parent.Token, forks)
		return err
	})
	switch {
	case reply.Full:
		err = errorf(ErrFull, "cannot fork sandbox %q: %s", parent.VM.ID, reply.Error)
	case reply.Error != "":
		err = errorf(ErrUnavailable, "cannot fork sandbox %q: %s", parent.VM.ID, reply.Error)
	}
	return reply.Done, err
}

func (b *Backend) forkSleeping(ctx context.Context, parent *ledger.Entry, forks []ledger.Fork) (done bool, _ error) {
	if parent.State == ledger.Lost {
		return false, lostError(parent)
	} else if !parent.Sandbox.HasRun && parent.Sandbox.ForkedFrom == "" {
		return false, errorf(ErrConflict, "sandbox %q has yet to start", parent.VM.ID)
	}
	for _, f := range forks {
		switch err := b.Ledger.Fork(ctx, &parent.Record, f); {
		case errors.Is(err, ledger.ErrWoken), errors.Is(err, ErrNotFound): // the next read tells more
			return false, nil
		case err != nil:
			return false, err
		}
	}
	return true, nil
}
