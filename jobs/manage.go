package jobs

import (
	"context"
	"errors"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Cancel stops a task. A running one first gets its grace period, so the status
// may still say running. A task that has ended stays as it is.
func (s *Service) Cancel(ctx context.Context, id string) (schemas.Status, error) {
	t, err := s.task(ctx, id)
	if err == nil {
		t, err = s.backend.Ledger.Cancel(ctx, &t.Record)
	}
	if err != nil {
		return schemas.Status{}, classify(err)
	}
	// Both are short cuts: the ledger has the last word.
	if t.State.Final() {
		err = s.backend.Queue.Withdraw(ctx, &t.Record)
	} else {
		err = s.backend.Queue.HintCancel(id)
	}
	if err != nil {
		s.backend.Log.Warn("tell runners of a cancellation", "task", id, "error", err)
	}
	return t.Status(), nil
}

// Retry continues a failed or cancelled task from its last checkpoint, with fresh budgets.
func (s *Service) Retry(ctx context.Context, id string, overrides schemas.Overrides) (schemas.Status, error) {
	t, err := s.task(ctx, id)
	if err != nil {
		return schemas.Status{}, err
	}
	spec := t.TaskSpec.With(overrides)
	if err := spec.ValidateSubmitted(); err != nil {
		return schemas.Status{}, kindError{ErrInvalid, err}
	}
	if err := s.backend.canQueue(ctx, spec); err != nil {
		return schemas.Status{}, classify(err)
	}
	if t, err = s.backend.Ledger.Retry(ctx, &t.Record, spec); err != nil {
		return schemas.Status{}, classify(err)
	}
	if err := s.backend.offer(ctx, t, queue.Turn{}); err != nil {
		s.backend.Log.Warn("leave a retried task to the reconciler", "task", id, "error", err)
	}
	return s.statuses(ctx, t)[0], nil
}

// Remove deletes a task that has ended, with its events, output and files.
func (s *Service) Remove(ctx context.Context, id string) error {
	t, err := s.task(ctx, id)
	if err != nil {
		return err
	}
	return classify(s.backend.remove(ctx, &t.Record))
}

// remove deletes a record that is at rest, and all that is stored for it.
func (b *Backend) remove(ctx context.Context, r *ledger.Record) error {
	if r.Sandbox != nil {
		if err := b.Ledger.Remove(ctx, r); err != nil {
			return err
		}
		b.sweepNow(ctx, r)
		return nil
	}
	// Marked while the id is still taken, so that it holds nothing of a successor.
	history, err := b.Queue.History(ctx, r.ID)
	if err != nil {
		return err
	}
	if err := b.Ledger.Remove(ctx, r); err != nil {
		return err
	}
	if err := errors.Join(b.Queue.Erase(ctx, history), b.Queue.Withdraw(ctx, r)); err != nil {
		b.Log.Warn("leave a removed task's messages to the next sweep", "task", r.ID, "error", err)
	}
	b.sweepNow(ctx, r)
	return nil
}

// sweepNow frees a removed record's chunks, without waiting for the sweeper.
func (b *Backend) sweepNow(ctx context.Context, r *ledger.Record) {
	if err := b.SweepChunks(ctx, r.Scope()); err != nil {
		b.Log.Warn("leave removed chunks to the next sweep", "task", r.ID, "error", err)
	}
}
