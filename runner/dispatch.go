package runner

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/task"
)

const (
	// errorDelay is the wait after a store has failed to answer.
	errorDelay = 500 * time.Millisecond
	// handoffDelay is the delay of a task that fits on another runner.
	handoffDelay = 100 * time.Millisecond
	// minBlock is the least time for which a runner takes no other work while it waits for a large task to fit.
	minBlock = 10 * time.Second
	// maxBatch keeps one runner from taking a whole burst from the others.
	maxBatch = 8
)

// dispatch is the claim loop: wait for capacity, pull as many messages as are likely
// to fit, and start their tasks. It ends with ctx, but the attempts that it starts run on.
func (r *Runner) dispatch(ctx context.Context) {
	for failing := false; ctx.Err() == nil; {
		if !r.capacity.fits(minTaskMemory) {
			select {
			case <-ctx.Done():
			case <-r.capacity.freed:
			case <-time.After(time.Second): // guests give memory back unannounced
			}
			continue
		}
		err := r.dispatchBatch(ctx)
		if err != nil && ctx.Err() == nil {
			if !failing {
				r.log.Warn("cannot take work; will keep trying", "error", err)
			}
			sleep(ctx, errorDelay)
		}
		failing = err != nil
	}
}

func (r *Runner) dispatchBatch(ctx context.Context) error {
	batch, errs := r.intake.Next(ctx, min(r.capacity.likelyToFit(), maxBatch))
	r.checkDisk()
	for len(batch) > 0 {
		d := batch[0]
		batch = batch[1:]
		// If this one has to wait, other runners get the rest of the batch.
		room, err := r.reserve(ctx, d, func() {
			for _, next := range batch {
				errs = errors.Join(errs, next.Redeliver(0))
			}
			batch = nil
		})
		if err != nil {
			errs = errors.Join(errs, r.decline(r.lifetime, d, err))
			continue
		}
		r.launch(room, func() {
			if err := r.work(r.lifetime, d, room); err != nil {
				r.log.Warn("the task will be delivered again", "task", d.Ticket.ID, "error", err)
			}
		})
	}
	return errs
}

// launch runs an attempt in the background, and then releases its reservation. It reports both changes of capacity.
func (r *Runner) launch(room *reservation, run func()) {
	r.requestHeartbeat()
	r.running.Go(func() {
		defer r.requestHeartbeat()
		defer room.Release()
		run()
	})
}

// reserve takes the memory that a task needs, once the runner has it free.
//
// If the task would fit once others have ended, the runner stops taking work until it does,
// and calls onBlock. It does so for at most as long as the task has already waited. So the
// pause is bounded, but doubles with each delivery until the task fits.
func (r *Runner) reserve(ctx context.Context, d *queue.Delivery, onBlock func()) (*reservation, error) {
	ceiling := r.ceiling(ctx, d.Spec.Queue, int64(d.Spec.MaxMemory))
	// A new task needs no inspection: the claim finds out if it has changed.
	// Claiming retries until Redis answers, so skip this shortcut while Redis is down.
	if d.InitialRecord != nil && r.cfg.MaxVMsPerOwner == 0 && ctx.Err() == nil && r.backend.Ledger.Reachable() {
		if room := r.capacity.reserve(int64(d.Spec.Memory), ceiling); room != nil {
			return room, nil
		}
	}
	defer r.capacity.setBlocked(false)
	var giveUp time.Time
	for {
		t, err := r.backend.Ledger.Inspect(ctx, d.Ticket, r.cfg.MaxVMsPerOwner)
		if err != nil {
			return nil, err
		}
		if err := r.leaveToRestorers(ctx, t); err != nil {
			return nil, err
		}
		r.checkDisk()
		if room := r.capacity.reserve(t.Memory, ceiling); room != nil {
			return room, nil
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(max(t.Waited(), minBlock))
		}
		switch {
		case r.fitsElsewhere(ctx, t):
			return nil, &ledger.WaitError{For: handoffDelay}
		case t.Memory > r.capacity.perVM && r.fitsNowhere(ctx, t):
			return nil, ledger.ErrNotOffered
		case t.Memory > r.capacity.perVM || time.Now().After(giveUp) || d.HigherPriorityWaiting(ctx):
			return nil, &ledger.WaitError{For: time.Second}
		}
		r.capacity.setBlocked(true)
		onBlock()
		if err := d.Extend(); err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-r.capacity.freed:
		case <-time.After(min(time.Second, r.cfg.Lease/3)):
		}
	}
}

func (r *Runner) fitsElsewhere(ctx context.Context, t *ledger.Entry) bool {
	fleet, err := r.backend.Ledger.Fleet(ctx)
	return err == nil && fleet.For(&t.Record).Without(r.cfg.Name).CanFit(t.Memory)
}

func (r *Runner) fitsNowhere(ctx context.Context, t *ledger.Entry) bool {
	fleet, err := r.backend.Ledger.Fleet(ctx)
	return err == nil && t.Stage == ledger.InLine && fleet.Room(t.Queue).Largest < t.Memory
}

// leaveToRestorers returns a WaitError if other runners can restore a task's snapshot, and this one cannot.
func (r *Runner) leaveToRestorers(ctx context.Context, t *ledger.Entry) error {
	if t.Stored == nil || t.Stored.Kind == r.host.SnapshotKind {
		return nil
	}
	fleet, err := r.backend.Ledger.Fleet(ctx)
	switch fleet = fleet.For(&t.Record); {
	case err != nil:
		return err
	case len(fleet.Restoring(t.Stored.Kind)) < len(fleet) || len(fleet) == 0:
		return nil
	case fleet.CanFit(t.Memory):
		return &ledger.WaitError{For: handoffDelay}
	}
	return errors.Join(&ledger.WaitError{For: time.Second}, r.backend.Ledger.Uncount(ctx, t))
}

// ceiling is how far a VM can grow: to its max_memory, unless no runner on its queue is that large.
func (r *Runner) ceiling(ctx context.Context, queue string, maxMemory int64) int64 {
	if maxMemory <= r.capacity.perVM {
		return maxMemory
	}
	fleet, _ := r.backend.Ledger.Fleet(ctx) // without it, this runner's own size is the bound
	return min(maxMemory, max(r.capacity.perVM, fleet.Serving(queue).Largest()))
}

// decline settles a message that starts no attempt. It returns an error only if something failed.
func (r *Runner) decline(ctx context.Context, d *queue.Delivery, why error) error {
	if errors.Is(why, ledger.ErrLedgerLost) {
		r.log.Warn("Redis has lost this task; it will run again from the start", "task", d.Ticket.ID)
		if why = r.backend.Rebuild(ctx, d.Work); why == nil {
			why = ledger.ErrStaleTicket
		}
	}
	if errors.Is(why, ledger.ErrStaleTicket) {
		return r.backend.Retire(ctx, d)
	}
	if errors.Is(why, ledger.ErrNotOffered) || errors.Is(why, ledger.ErrCapped) {
		return r.backend.TakeBack(ctx, d)
	}
	if wait, ok := errors.AsType[*ledger.WaitError](why); ok {
		return d.Redeliver(wait.For)
	}
	return errors.Join(why, d.Redeliver(errorDelay))
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// work claims a delivery's task, runs one attempt, and settles the message.
func (r *Runner) work(ctx context.Context, d *queue.Delivery, room *reservation) error {
	// An image that is cached is pinned with the claim, which spares a write.
	cached := r.host.Images.CachedLocal(d.Spec.Image)
	defer cached.Release()
	asked := time.Now()
	claim, err := r.claim(ctx, d.Ticket, ledger.Claimant{Memory: room.grant, InTurn: true, ImageDigest: cached.Digest, Guess: d.InitialRecord.Entry(d.Spec)})
	if err != nil {
		return r.decline(ctx, d, err)
	}
	a, untrack := r.begin(claim, asked, room)
	// A runner that has lost Redis but not NATS must let the message go.
	stopExtending := d.KeepExtending(r.cfg.Lease/3, a.Lease.Holds)
	t, err := task.Run(ctx, a)
	stopExtending()
	untrack()

	switch {
	case errors.Is(err, ledger.ErrFenced):
		// Whoever has the task now needs the message, and JetStream would take
		// even a stale acknowledgement. The next delivery sorts it out.
		r.log.Warn("gave up an attempt that no longer holds its lease", "task", d.Ticket.ID, "attempt", claim.Attempt())
		return d.Redeliver(errorDelay)
	case err != nil:
		return err
	case t.State.Final():
		room.Release() // the next task need not wait for this
		return r.backend.Retire(ctx, d)
	case t.Stage != ledger.Delivered:
		return r.backend.TakeBack(ctx, d)
	default:
		return d.Redeliver(t.NotBefore.Sub(t.Now))
	}
}

// claim keeps asking for up to a lease, since a claim whose reply was lost would
// otherwise cost the task an attempt.
func (r *Runner) claim(ctx context.Context, ticket ledger.Ticket, by ledger.Claimant) (*ledger.Claim, error) {
	by.Token, by.Runner, by.Driver = ledger.NewToken(), r.cfg.Name, r.host.Driver.Name()
	by.Lease, by.OwnerCap, by.SnapshotKind = r.cfg.Lease, r.cfg.MaxVMsPerOwner, r.host.SnapshotKind
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(50*time.Millisecond), backoff.WithMaxElapsedTime(r.cfg.Lease))
	return backoff.RetryWithData(func() (*ledger.Claim, error) {
		claim, err := r.backend.Ledger.Claim(ctx, ticket, by)
		_, wait := errors.AsType[*ledger.WaitError](err)
		if wait || slices.Contains([]error{ledger.ErrStaleTicket, ledger.ErrLedgerLost, ledger.ErrNotOffered, ledger.ErrCapped}, err) {
			return nil, backoff.Permanent(err)
		}
		return claim, err
	}, backoff.WithContext(pace, ctx))
}

// begin prepares an attempt for a claim that was asked for at some time. The
// heartbeat renews it until untrack is called.
func (r *Runner) begin(claim *ledger.Claim, asked time.Time, room *reservation) (_ *attempt.Attempt, untrack func()) {
	a := r.host.NewAttempt(claim, r.draining, room)
	a.Lease.Extend(r.safeUntil(asked))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempts[claim] = a
	return a, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.attempts, claim)
	}
}
