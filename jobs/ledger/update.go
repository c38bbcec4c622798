package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// update applies change to a task, which it reads with the given large fields,
// and then publishes the task's outbox. If another change gets in first, it
// starts over.
func (l *Ledger) update(ctx context.Context, id string, fields []string, change func(*txn) error) (*Task, error) {
	for {
		t, err := l.load(ctx, id, fields...)
		if err != nil {
			return nil, err
		}
		tx := begin(t)
		if err = change(tx); err == nil {
			err = l.commit(ctx, tx)
		}
		switch {
		case errors.Is(err, errMoved):
		case err == nil, errors.Is(err, errUnchanged):
			return l.announce(ctx, tx.Task), nil
		default:
			return nil, err
		}
	}
}

// updateFrom is update with a guess at the task, which may be nil. Only a commit
// proves a guess, so a refusal is tried again on what is really there.
func (l *Ledger) updateFrom(ctx context.Context, guess *Task, id string, fields []string, change func(*txn) error) (*Task, error) {
	if guess = l.seen.guess(guess); guess == nil {
		return l.update(ctx, id, fields, change)
	}
	if tx := begin(loaded{Task: guess}); change(tx) == nil {
		if err := l.commit(ctx, tx); err == nil {
			return l.announce(ctx, tx.Task), nil
		} else if !errors.Is(err, errMoved) && !errors.Is(err, ErrFull) {
			return nil, err
		}
	}
	return l.update(ctx, id, fields, change)
}

func begin(t loaded) *txn {
	tx := &txn{loaded: t, before: t.Record, ledger: t.Ledger}
	if t.exists() {
		tx.indexed = t.indexes()
	}
	return tx
}

func (l *Ledger) announce(ctx context.Context, t *Task) *Task {
	// What cannot be published now stays in the outbox, for the next change or the reconciler.
	// The change itself may end the caller's context, as a finish does by ending its claim.
	_ = l.publish(context.WithoutCancel(ctx), t)
	return t
}

var errMoved = errors.New("changed since it was read")

func (l *Ledger) commit(ctx context.Context, tx *txn) error {
	if tx.adds > 0 {
		if err := l.shares.Check(ctx, tx.Owner, int64(tx.adds)); err != nil {
			return err
		}
	}
	args := []any{tx.ID, tx.ledger, tx.rev, tx.takeover.Milliseconds(), tx.ownerCap, tx.newLease.Milliseconds(), tx.Owner, tx.envelope()}
	if tx.removes {
		tx.erase()
	} else {
		tx.store()
	}
	if tx.err != nil {
		return fmt.Errorf("encode task %q: %w", tx.ID, tx.err)
	}
	for _, command := range tx.commands {
		args = append(append(args, len(command)), command...)
	}
	script := commitScript
	if tx.grows {
		script = growScript
	}
	cmd, err := l.run(ctx, script, []string{taskKey(tx.ID), runningIndex(tx.Owner)}, args...)
	if err != nil {
		return err
	}
	reply := cmd.Val().([]any)
	if err := map[any]error{"moved": errMoved, "capped": ErrCapped}[reply[0]]; err != nil {
		return err
	}
	l.seen.note(tx.Ledger, time.UnixMicro(reply[1].(int64)).UTC())
	if tx.State != tx.before.State && l.OnTransition != nil {
		l.OnTransition(tx.before.State, tx.Task)
	}
	return nil
}
