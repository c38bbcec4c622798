package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Submission is a valid task, and where it came from.
type Submission struct {
	// Spec has an id, and its defaults filled in.
	Spec        schemas.Task
	Traceparent string
	// Sequence is that of its message on the submit subject, if it had one.
	Sequence uint64
	// Arrival is its place in line. Zero is now.
	Arrival time.Time
	Lineage Lineage
	// Met are those of its needs that are known to have succeeded.
	Met []string

	// schedule is set by [Entry.Firing].
	schedule *Entry
}

// Admit records a task. The same id and spec again is the same task, which is
// then returned with created false.
func (l *Ledger) Admit(ctx context.Context, s Submission) (_ *Entry, created bool, _ error) {
	if s.schedule != nil {
		return l.admitFiring(ctx, s)
	}
	return l.admit(ctx, s, func(tx *txn) error {
		if tx.exists() {
			return tx.sameAs(s.Spec)
		}
		return nil
	})
}

// admit records a task unless check, which may add to it, returns an error. If the id is taken, it must.
func (l *Ledger) admit(ctx context.Context, s Submission, check func(*txn) error) (_ *Entry, created bool, _ error) {
	if spec := s.Spec; spec.Priority != 0 || !spec.StartAt.IsZero() || spec.Concurrency.Key != "" || spec.Needs() != nil || spec.Webhook != "" {
		if err := l.requireUpgrade(ctx, "priority, start_at, concurrency, after and webhook"); err != nil {
			return nil, false, err
		}
	}
	incarnation := NewToken()
	e, err := l.updateFrom(ctx, &Entry{}, s.Spec.ID, []string{specField, resultField, submittedField}, func(tx *txn) error {
		if !tx.exists() {
			tx.create(s, incarnation)
			tx.room = l.roomFor(&tx.Record)
		}
		return check(tx)
	})
	return e, err == nil && e.Incarnation == incarnation, err
}

func (tx *txn) create(s Submission, incarnation string) {
	if tx.LedgerID == "" { // Redis was emptied since the last heartbeat
		tx.LedgerID = NewToken()
		tx.do("HSETNX", metaKey, "id", tx.LedgerID)
	}
	tx.Record = Record{
		ID: s.Spec.ID, Incarnation: incarnation, Owner: s.Spec.Owner, Queue: s.Spec.Queue, Tags: s.Spec.Tags,
		Traceparent: s.Traceparent, Submission: s.Sequence, Lineage: s.Lineage,
		State: schemas.StateQueued, CreatedAt: tx.Now, Memory: int64(s.Spec.Memory),
		Priority: s.Spec.Priority, Arrival: s.Arrival, Concurrency: s.Spec.Concurrency, Receiver: receiverOf(s.Spec.Webhook),
		Pending: slices.DeleteFunc(s.Spec.Needs(), func(id string) bool { return slices.Contains(s.Met, id) }),
	}
	if s.Spec.StartAt.After(tx.Now) {
		tx.NotBefore = s.Spec.StartAt
	}
	tx.grows = true
	tx.setTaskSpec(s.Spec)
	tx.proceed()
	tx.emit(tx.QueuedEvent())
}

func (tx *txn) sameAs(spec schemas.Task) error {
	submitted, err := tx.submitted()
	switch {
	case err != nil:
		return fmt.Errorf("read task %q: %w", tx.ID, err)
	case !submitted.Equal(spec):
		return conflict(fmt.Sprintf("id %q belongs to a task with another spec: choose another id, or remove that task", tx.ID))
	}
	return errUnchanged
}

func (tx *txn) setTaskSpec(spec schemas.Task) {
	tx.TaskSpec, tx.VM = spec, spec.VM()
	tx.storeSpec(spec)
}

// updateIncarnation changes the record that a caller has read, and no later one with its id.
func (l *Ledger) updateIncarnation(ctx context.Context, seen *Record, change func(*txn) error) (*Entry, error) {
	return l.update(ctx, seen.ID, largeFields, func(tx *txn) error {
		if tx.Incarnation != seen.Incarnation {
			return notFound(seen.ID)
		}
		return change(tx)
	})
}

// Cancel ends a waiting task, or asks a running task's runner to end it.
// A task that has already ended stays as it is.
func (l *Ledger) Cancel(ctx context.Context, seen *Record) (*Entry, error) {
	return l.updateIncarnation(ctx, seen, func(tx *txn) error {
		switch {
		case tx.State.Final() || tx.CancelRequested:
			return errUnchanged
		case tx.State == schemas.StateRunning:
			tx.CancelRequested = true
			tx.poke(tx.ID) // for its children
		default:
			tx.end(schemas.StateCancelled, "cancelled")
		}
		return nil
	})
}

// Retry queues a failed or cancelled task again, with fresh budgets. The spec
// is the task's own, with any overrides.
func (l *Ledger) Retry(ctx context.Context, seen *Record, spec schemas.Task) (*Entry, error) {
	return l.updateIncarnation(ctx, seen, func(tx *txn) error {
		switch {
		case tx.Round > seen.Round:
			return errUnchanged
		case tx.State != schemas.StateFailed && tx.State != schemas.StateCancelled:
			return conflict(fmt.Sprintf("task %q is %s: only a failed or cancelled task can be retried", tx.ID, tx.State))
		}
		if err := tx.keepPayload(); err != nil {
			return err
		}
		if spec.Memory != tx.TaskSpec.Memory {
			tx.Memory = int64(spec.Memory)
		}
		if spec.Image != tx.TaskSpec.Image {
			tx.ImageDigest, tx.Source = "", ImageSource{}
		}
		if !spec.Equal(tx.TaskSpec) {
			tx.do("HSETNX", taskKey(tx.ID), submittedField, tx.fields[specField])
			tx.setTaskSpec(spec)
		}
		tx.grows = true
		tx.Round, tx.RoundStart = tx.Round+1, len(tx.Attempts)
		tx.Memory = min(tx.Memory, int64(spec.MaxMemory))
		tx.State, tx.Message, tx.EndedAt, tx.NotBefore = schemas.StateQueued, "", time.Time{}, tx.Now
		if tx.FinalFiles, tx.Arrival = "", tx.Now; spec.StartAt.After(tx.Now) {
			tx.NotBefore = spec.StartAt
		}
		// The files that it takes may be gone by now.
		tx.Pending = slices.Compact(slices.Sorted(slices.Values(slices.Concat(tx.Pending, tx.Sources))))
		tx.room = l.roomFor(&tx.Record)
		tx.proceed()
		tx.emit(schemas.Event{Type: schemas.EventQueued, Message: "retried"})
		return nil
	})
}

// Remove deletes a record that has been inactive since it was seen, and frees its id.
func (l *Ledger) Remove(ctx context.Context, seen *Record) error {
	_, err := l.update(ctx, seen.ID, nil, func(tx *txn) error {
		switch {
		case !tx.exists():
			return errUnchanged
		case tx.Incarnation != seen.Incarnation:
			return notFound(seen.ID)
		case !tx.Inactive():
			return conflict(fmt.Sprintf("task %q is %s: cancel it first", tx.ID, tx.State))
		case tx.Round != seen.Round:
			return conflict(fmt.Sprintf("task %q was retried meanwhile", tx.ID))
		}
		tx.removes = true
		tx.limit(neededIndex(tx.ID), 1, errNeeded)
		return l.checkParentEnded(ctx, &tx.Record)
	})
	if errors.Is(err, errNeeded) {
		ids, _, _ := l.page(ctx, neededIndex(seen.ID), "", 1) // without one, the refusal still stands
		return conflict(fmt.Sprintf("task %q is needed by %s, which comes after it or takes its files: remove or cancel that first", seen.ID, cmp.Or(strings.Join(ids, ""), "another")))
	}
	return err
}

var errNeeded = errors.New("another record needs it")

// KeepLonger has [Ledger.Ended] take a record that could not be removed for one that ended later.
func (l *Ledger) KeepLonger(ctx context.Context, id string, from time.Time) error {
	return l.exec(ctx, func(p pipeline) { p.Do(ctx, "ZADD", finishedKey, "XX", from.UnixMilli(), id) })
}

// end puts the task in a final state.
func (tx *txn) end(state schemas.State, message string) {
	tx.State, tx.Message, tx.EndedAt, tx.CancelRequested = state, message, tx.Now, false
	tx.Stored, tx.Dropped = nil, ""
	tx.Stage, tx.Seated, tx.Waits = Delivered, false, nil
	tx.pokeAtEnd()
	tx.addDelivery()
	tx.emit(tx.FinalEvent())
}
