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
			tx.emit(schemas.Event{Type: schemas.EventCancelling, Message: tx.cancelling()})
			tx.poke(tx.ID) // for its children
		default:
			tx.end(schemas.StateCancelled, "cancelled")
		}
		return nil
	})
}

// Overridden is a task's spec as a retry would leave it. If the task has never
// run, a ceiling that is the default for its memory stays so when that is lowered.
func (e *Entry) Overridden(o schemas.Overrides) schemas.Task {
	spec, unset := e.TaskSpec, e.TaskSpec
	unset.MaxMemory = 0
	if len(e.Attempts) == 0 && o.Memory < spec.Memory && spec.MaxMemory == unset.WithDefaults().MaxMemory {
		spec = unset
	}
	return spec.With(o).WithDefaults()
}

// Retry begins a new round, with fresh budgets. It queues a failed or cancelled
// task again, or corrects one that awaits a runner, which keeps its place.
func (l *Ledger) Retry(ctx context.Context, seen *Record, o schemas.Overrides) (*Entry, error) {
	return l.updateIncarnation(ctx, seen, func(tx *txn) error {
		if tx.Round > seen.Round {
			return errUnchanged
		}
		spec := tx.Overridden(o)
		memory := cmp.Or(int64(o.Memory), tx.retryMemory(spec))
		if err := tx.checkRetry(spec, memory); err != nil {
			return err
		}
		event := schemas.Event{Type: schemas.EventQueued, Message: "corrected"}
		if tx.State.Final() {
			if err := tx.keepPayload(); err != nil {
				return err
			}
			event.Message, tx.Arrival, tx.FinalFiles, tx.FailedNeed = "retried", tx.Now, "", ""
			// The files that it takes may be gone by now.
			tx.Pending = slices.Compact(slices.Sorted(slices.Values(slices.Concat(tx.Pending, tx.Sources))))
		}
		if spec.Image != tx.TaskSpec.Image {
			tx.ImageDigest, tx.Source = "", ImageSource{}
		}
		if !spec.Equal(tx.TaskSpec) {
			tx.do("HSETNX", taskKey(tx.ID), submittedField, tx.fields[specField])
			tx.setTaskSpec(spec)
		}
		tx.grows = true
		tx.Round, tx.RoundStart, tx.Memory, tx.Queue = tx.Round+1, len(tx.Attempts), memory, spec.Queue
		tx.State, tx.Message, tx.EndedAt, tx.NotBefore = schemas.StateQueued, "", time.Time{}, tx.Now
		if spec.StartAt.After(tx.Now) {
			tx.NotBefore = spec.StartAt
		}
		tx.room = l.roomFor(&tx.Record)
		tx.proceed()
		tx.emit(event)
		return nil
	})
}

func (tx *txn) checkRetry(spec schemas.Task, memory int64) error {
	is := fmt.Sprintf("task %q is %s", tx.ID, tx.State)
	switch {
	case tx.State == schemas.StateFailed, tx.State == schemas.StateCancelled:
		return nil
	case tx.State == schemas.StateSucceeded:
		return conflict(is + ": only a failed or cancelled task can be retried")
	case !tx.AwaitsRunner():
		return conflict(is + ": only a failed or cancelled task can be retried, so cancel it first")
	case spec.Equal(tx.TaskSpec) && memory == tx.Memory:
		return conflict(is + " already, and this retry would change nothing")
	case !tx.correctable():
		return conflict(fmt.Sprintf("%s, and a change would lose its snapshot: to run it %s, cancel it first", is, tx.restart()))
	}
	return nil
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
