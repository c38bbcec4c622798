package jobs

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
)

const (
	fireEvery   = 250 * time.Millisecond
	fireTimeout = 10 * time.Second
)

// fireSchedules submits the tasks that are due. It runs beside the scheduler
// and not in it, since an admission may wait for NATS or for the chunk store.
func (b *Backend) fireSchedules(ctx context.Context) error {
	for {
		ids, err := b.Ledger.DueSchedules(ctx, batchSize)
		var firing errgroup.Group
		firing.SetLimit(maxAdvancing)
		for _, id := range ids {
			firing.Go(func() error { return b.fire(ctx, id) })
		}
		if err := errors.Join(err, firing.Wait()); err != nil || len(ids) < batchSize {
			return err
		}
	}
}

func (b *Backend) fire(ctx context.Context, id string) error {
	schedule, err := b.Ledger.Get(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil || !schedule.IsDue() {
		return err
	}
	admitting, cancel := context.WithTimeout(ctx, fireTimeout)
	defer cancel()
	_, _, err = b.admit(admitting, schedule.Firing(schedule.Timetable.Next, ""), queue.Turn{})
	switch err = classify(err); {
	case err == nil:
		return b.Ledger.MoveOn(ctx, schedule, "", false)
	case errors.Is(err, ledger.ErrFenced): // if it is still due, the next pass reads it again
		return nil
	case errors.Is(err, ledger.ErrOverlap):
		return b.Ledger.MoveOn(ctx, schedule, "skipped: "+err.Error(), false)
	case errors.Is(err, ErrInvalid), errors.Is(err, ErrConflict):
		return b.Ledger.MoveOn(ctx, schedule, "refused: "+err.Error(), false)
	case errors.Is(err, ErrFull):
		return b.Ledger.MoveOn(ctx, schedule, "delayed: "+err.Error(), true)
	}
	return errors.Join(err, b.Ledger.MoveOn(ctx, schedule, "delayed: a store does not answer", true))
}
