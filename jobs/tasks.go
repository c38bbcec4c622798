package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Status returns a task's status.
func (s *Service) Status(ctx context.Context, id string) (schemas.Status, error) {
	t, err := s.task(ctx, id)
	if err != nil {
		return schemas.Status{}, err
	}
	return s.statuses(ctx, t)[0], nil
}

// Memory returns what a task's latest attempts held over time, oldest first.
func (s *Service) Memory(ctx context.Context, id string) ([]schemas.MemorySample, error) {
	r, samples, err := s.backend.Ledger.Memory(ctx, id)
	if err != nil {
		return nil, classify(err)
	}
	if err := s.checkVisible(r); err != nil {
		return nil, err
	}
	return samples, nil
}

// List returns a page of tasks, newest first.
func (s *Service) List(ctx context.Context, f Filter) (schemas.TaskPage, error) {
	f.Kind = ledger.Tasks
	tasks, next, err := s.list(ctx, f)
	return schemas.TaskPage{Tasks: s.statuses(ctx, tasks...), Next: next}, err
}

// Cancel stops a task, and its descendants even if it has ended. A running one first gets its grace period, so the status
// may say that it is being cancelled. A task that has ended stays as it is.
func (s *Service) Cancel(ctx context.Context, id string) (schemas.Status, error) {
	t, err := s.task(ctx, id)
	if err == nil {
		t, err = s.backend.cancel(ctx, &t.Record)
	}
	if err == nil {
		err = s.backend.cancelDescendants(ctx, &t.Record, t.Now)
	}
	if err != nil {
		return schemas.Status{}, classify(err)
	}
	return t.Status(), nil
}

func (b *Backend) cancel(ctx context.Context, seen *ledger.Record) (*ledger.Entry, error) {
	t, err := b.Ledger.Cancel(ctx, seen)
	if err != nil {
		return nil, err
	}
	// Both only speed things up: runners would learn the same from the ledger.
	if t.State.Final() {
		err = b.Queue.Withdraw(ctx, &t.Record)
		if t.Snapshot != nil {
			b.sweepNow(ctx, &t.Record)
		}
	} else {
		err = b.Queue.HintCancel(t.ID)
	}
	if err != nil {
		b.Log.Warn("tell runners of a cancellation", "task", t.ID, "error", err)
	}
	return t, nil
}

// Retry continues a failed or cancelled task from its last checkpoint, with fresh budgets.
// It also corrects a task that has yet to start or restart.
func (s *Service) Retry(ctx context.Context, id string, overrides schemas.Overrides) (schemas.Status, error) {
	t, err := s.task(ctx, id)
	if err != nil {
		return schemas.Status{}, err
	}
	spec := t.Overridden(overrides)
	if err := spec.ValidateSubmitted(); err != nil {
		return schemas.Status{}, kindError{ErrInvalid, err}
	}
	pinned := t.Source.Ref != "" && spec.Image == t.VM.Image
	if err := s.backend.canQueue(ctx, spec); err != nil && (!pinned || !errors.Is(err, errNoImage)) {
		return schemas.Status{}, classify(err)
	}
	before := &t.Record
	if t, err = s.backend.Ledger.Retry(ctx, before, overrides); err != nil {
		return schemas.Status{}, classify(err)
	}
	if err := s.backend.enqueue(ctx, t, queue.Turn{}); err != nil {
		s.backend.Log.Warn("leave a retried task to the reconciler", "task", id, "error", err)
	} else if !before.State.Final() {
		// No runner may ever come by to find the message of the old round stale.
		if err := s.backend.Queue.Withdraw(ctx, before); err != nil {
			s.backend.Log.Warn("leave a corrected task's old message to the runners", "task", id, "error", err)
		}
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

// remove deletes a record that is inactive, and all that is stored for it.
func (b *Backend) remove(ctx context.Context, r *ledger.Record) error {
	if r.Sandbox != nil {
		if err := b.Ledger.Remove(ctx, r); err != nil {
			return err
		}
		b.sweepNow(ctx, r)
		return nil
	}
	// Read while the id is still taken, so that it covers nothing of a later task with that id.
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

// sweepNow frees the chunks that a record has just let go of, without waiting for the sweeper.
func (b *Backend) sweepNow(ctx context.Context, r *ledger.Record) {
	if err := b.SweepChunks(ctx, r); err != nil {
		b.Log.Warn("leave unused chunks to the next sweep", "task", r.ID, "error", err)
	}
}

// task reads a task that the service's owner may see.
func (s *Service) task(ctx context.Context, id string) (*ledger.Entry, error) {
	t, err := s.backend.Ledger.Get(ctx, id)
	if err != nil {
		return nil, classify(err)
	}
	return t, s.checkVisible(&t.Record)
}

// checkVisible returns ErrNotFound unless the record is a task that the service's owner may see.
func (s *Service) checkVisible(r *ledger.Record) error {
	if !r.IsTask() || !s.owns(r.Owner) {
		return fmt.Errorf("%w: %q", ErrNotFound, r.ID)
	}
	return nil
}

// statuses adds to the tasks' own statuses why the waiting ones wait. That
// depends on the fleet, so it is worked out when asked and never stored.
func (s *Service) statuses(ctx context.Context, tasks ...*ledger.Entry) []schemas.Status {
	var fleet ledger.Fleet
	statuses := make([]schemas.Status, len(tasks))
	for i, t := range tasks {
		statuses[i] = t.Status()
		if !t.AwaitsRunner() {
			continue
		}
		if fleet == nil {
			var err error
			if fleet, err = s.backend.Ledger.Fleet(ctx); err != nil {
				continue // the status is still true without it
			}
		}
		why, advice := t.WhyWaiting(fleet)
		if statuses[i].Advice = cmp.Or(advice, statuses[i].Advice); why != "" && t.Message != "" {
			statuses[i].Message += "; " + why
		} else if why != "" {
			statuses[i].Message = why
		}
	}
	return statuses
}
