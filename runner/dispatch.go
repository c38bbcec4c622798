package runner

import (
	"context"
	"errors"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
)

const (
	// faultPause is the wait after a store has failed to answer.
	faultPause = 500 * time.Millisecond
	// passOn is the delay of a task that another runner has room for.
	passOn = 100 * time.Millisecond
	// shortestHold is the least time for which a runner keeps its room for a big task.
	shortestHold = 10 * time.Second
	// largestBatch keeps one runner from taking a whole burst from the others.
	largestBatch = 8
)

// dispatch is the claim loop: wait for room, pull as many messages as are likely
// to fit, and start their tasks. It ends with ctx, and the attempts that it starts end with alive.
func (r *Runner) dispatch(ctx, alive context.Context) {
	for failing := false; ctx.Err() == nil; {
		if !r.room.fits(smallestTask) {
			select {
			case <-ctx.Done():
			case <-r.room.freed:
			case <-time.After(time.Second): // guests give memory back unannounced
			}
			continue
		}
		err := r.dispatchBatch(ctx, alive)
		if err != nil && ctx.Err() == nil {
			if !failing {
				r.log.Warn("cannot take work; will keep trying", "error", err)
			}
			sleep(ctx, faultPause)
		}
		failing = err != nil
	}
}

func (r *Runner) dispatchBatch(ctx, alive context.Context) error {
	batch, faults := r.intake.Next(ctx, min(r.room.likelyToFit(), largestBatch))
	r.checkDisk()
	for len(batch) > 0 {
		d := batch[0]
		batch = batch[1:]
		// The rest must not wait unseen while this one is held.
		memory, release, err := r.awaitRoom(ctx, d, func() {
			for _, next := range batch {
				faults = errors.Join(faults, next.HandBack(0))
			}
			batch = nil
		})
		if err != nil {
			faults = errors.Join(faults, r.decline(alive, d, err))
			continue
		}
		r.occupy(release, func() {
			if err := r.work(alive, d, memory, release); err != nil {
				r.log.Warn("the task will be delivered again", "task", d.Ticket.ID, "error", err)
			}
		})
	}
	return faults
}

// occupy runs something in room that has been taken, and tells the fleet.
func (r *Runner) occupy(release, run func()) {
	r.wake()
	r.running.Go(func() {
		defer r.wake()
		defer release()
		run()
	})
}

// awaitRoom takes the memory that a task needs, once the runner has it free.
//
// If the task would fit once others have ended, the runner takes no other task
// meanwhile, for at most as long as this one has already waited. So that time is
// bounded, and yet doubles with each delivery until the task fits.
func (r *Runner) awaitRoom(ctx context.Context, d *queue.Delivery, onHold func()) (memory int64, release func(), _ error) {
	// A new task needs no inspection: the claim finds out if it has changed.
	// Claiming retries until Redis answers, so skip this shortcut while Redis is down.
	if memory = int64(d.Spec.Memory); d.InitialRecord != nil && r.cfg.MaxVMsPerOwner == 0 && ctx.Err() == nil && r.backend.Ledger.Answering() {
		if release = r.room.take(memory); release != nil {
			return memory, release, nil
		}
	}
	defer r.room.hold(false)
	var giveUp time.Time
	for {
		t, err := r.backend.Ledger.Inspect(ctx, d.Ticket, r.cfg.MaxVMsPerOwner)
		if err != nil {
			return 0, nil, err
		}
		r.checkDisk()
		if release := r.room.take(t.Memory); release != nil {
			return t.Memory, release, nil
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(max(t.Waited(), shortestHold))
		}
		switch {
		case r.roomElsewhere(ctx, t):
			return 0, nil, &ledger.WaitError{For: passOn}
		case t.Memory > r.room.memory:
			return 0, nil, &ledger.WaitError{For: t.RetryDelay()}
		case time.Now().After(giveUp) || d.Outranked(ctx):
			return 0, nil, &ledger.WaitError{For: time.Second}
		}
		r.room.hold(true)
		onHold()
		if err := d.Keep(); err != nil {
			return 0, nil, err
		}
		select {
		case <-ctx.Done():
			return 0, nil, ctx.Err()
		case <-r.room.freed:
		case <-time.After(min(time.Second, r.cfg.Lease/3)):
		}
	}
}

func (r *Runner) roomElsewhere(ctx context.Context, t *ledger.Task) bool {
	fleet, err := r.backend.Ledger.Fleet(ctx)
	return err == nil && fleet.Serving(t.Queue).Without(r.cfg.Name).HasRoom(t.Memory)
}

// decline settles a message that starts no attempt. It returns what is a fault.
func (r *Runner) decline(ctx context.Context, d *queue.Delivery, why error) error {
	if errors.Is(why, ledger.ErrForgotten) {
		r.log.Warn("Redis has lost this task; it will run again from the start", "task", d.Ticket.ID)
		if why = r.backend.Rebuild(ctx, d.Work); why == nil {
			why = ledger.ErrSpent
		}
	}
	if errors.Is(why, ledger.ErrSpent) {
		return d.Done(ctx)
	}
	if wait, ok := errors.AsType[*ledger.WaitError](why); ok {
		return d.HandBack(wait.For)
	}
	return errors.Join(why, d.HandBack(faultPause))
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
