package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	reconcileEvery = time.Second
	auditEvery     = 3 * time.Second
	// batchSize bounds how many tasks one pass looks at.
	batchSize = 200
	// spotChecks is how many are looked at, in one pass, of what is seldom wrong and may be many.
	spotChecks = 25
	// writerTimeout is how long the writer of an event or a task has to publish it.
	writerTimeout = 3 * time.Second
)

// reconciler finishes what a process that died between two steps had begun.
type reconciler struct {
	*Backend
	retention time.Duration
	auditor   *queue.Auditor
	// These cycle through the tasks in each state, the queues, and the held messages.
	cursors      map[schemas.State]string
	offersCursor string
	heldCursor   uint64
}

// expireLeases ends the attempts of silent runners. A runner does the same when
// the task is redelivered, but with none free the status would say running.
func (r *reconciler) expireLeases(ctx context.Context) error {
	now, err := r.Ledger.MarkReachable(ctx, reconcileEvery)
	if err != nil {
		return err
	}
	ids, err := r.Ledger.LeasesEnded(ctx, now, batchSize)
	return forEach(ids, err, func(id string) error {
		_, err := r.Ledger.Expire(ctx, id)
		return err
	})
}

func (r *reconciler) repair(ctx context.Context) error {
	now, err := r.Ledger.MarkReachable(ctx, reconcileEvery)
	if err != nil {
		return err
	}
	return errors.Join(
		r.publishOutboxes(ctx, now),
		r.requeue(ctx, now),
		r.expireTasks(ctx, now.Add(-r.retention)),
	)
}

func (r *reconciler) publishOutboxes(ctx context.Context, now time.Time) error {
	ids, err := r.Ledger.Unpublished(ctx, now.Add(-writerTimeout), batchSize)
	return forEach(ids, err, func(id string) error { return r.Ledger.Publish(ctx, id) })
}

// requeue gives back the messages that tasks have lost. It looks at all that are on
// offer, since others wait behind those, and at a few of the rest.
func (r *reconciler) requeue(ctx context.Context, now time.Time) error {
	ids, err := r.offers(ctx)
	for _, state := range []schemas.State{schemas.StateQueued, schemas.StateRetrying, schemas.StateWaiting} {
		var more []string
		if err == nil {
			more, r.cursors[state], err = r.Ledger.InState(ctx, state, r.cursors[state], spotChecks)
		}
		ids = append(ids, more...)
	}
	if err != nil || len(ids) == 0 {
		return err
	}
	records, err := r.Ledger.Records(ctx, ids...)
	return forEach(ids, err, func(id string) error {
		// A task that has just been admitted may be waiting for its turn to be published.
		if records[id] == nil || now.Sub(records[id].CreatedAt) < writerTimeout {
			return nil
		}
		return r.ensureMessage(ctx, records[id])
	})
}

// offers covers every queue that has runners, since users may name any number of others.
func (r *reconciler) offers(ctx context.Context) (ids []string, _ error) {
	fleet, err := r.Ledger.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	queues, next, err := r.Ledger.Lines(ctx, r.offersCursor, spotChecks)
	if r.offersCursor = next; len(queues) == 0 {
		return nil, err
	}
	return r.Ledger.Offers(ctx, slices.Compact(slices.Sorted(slices.Values(append(queues, fleet.Queues()...))))...)
}

// audit brings back the messages that are in a stream, but that NATS no longer delivers.
func (r *reconciler) audit(ctx context.Context) error {
	return r.auditor.Audit(ctx, func(consumer, why string) {
		r.Log.Info("rewound a consumer", "consumer", consumer, "reason", why)
	})
}

func (r *reconciler) expireTasks(ctx context.Context, before time.Time) error {
	if len(r.OtherLedgers()) > 0 { // which each sweep reports
		return nil
	}
	ids, err := r.Ledger.Ended(ctx, before, batchSize)
	return forEach(ids, err, func(id string) error {
		t, err := r.Ledger.Get(ctx, id)
		if err != nil || !t.Inactive() || t.EndedAt.After(before) { // retried or woken meanwhile
			return err
		}
		// In an old copy of the ledger, a sandbox that is in use may have slept for long.
		if err := r.confirmOwnership(ctx); err != nil {
			return err
		}
		parent, err := r.Ledger.Parent(ctx, &t.Record)
		mayBeRetried := parent != nil && parent.State != schemas.StateSucceeded
		if err == nil && !mayBeRetried {
			err = r.remove(ctx, &t.Record)
		}
		if mayBeRetried || errors.Is(err, ErrConflict) { // another task needs it
			err = r.Ledger.KeepLonger(ctx, id, before.Add(min(r.retention, time.Hour)))
		}
		return err
	})
}

// forEach visits the ids of a listing, unless err says that it failed. It skips a task
// that another server or a user has changed or removed first.
func forEach(ids []string, err error, visit func(id string) error) error {
	for _, id := range ids {
		if err != nil {
			break
		}
		if err = visit(id); errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict) {
			err = nil
		}
	}
	return err
}
