package runner

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/task"
)

// work claims a delivery's task, runs one attempt, and settles the message.
func (r *Runner) work(ctx context.Context, d *queue.Delivery, memory int64, release func()) error {
	// An image that is at hand is pinned with the claim, which spares a write.
	cached := r.host.Images.Peek(d.Spec.Image)
	defer cached.Release()
	asked := time.Now()
	claim, err := r.claim(ctx, d.Ticket, ledger.Claimant{Memory: memory, ImageDigest: cached.Digest, Guess: d.InitialRecord.Task(d.Spec)})
	if err != nil {
		return r.decline(ctx, d, err)
	}
	a, untrack := r.begin(claim, asked, release)
	stopKeeping := r.keep(d, a)
	t, err := task.Run(ctx, a)
	stopKeeping()
	untrack()

	switch {
	case errors.Is(err, ledger.ErrFenced):
		// Whoever has the task now needs the message, and JetStream would take
		// even a stale acknowledgement. The next delivery sorts it out.
		r.log.Warn("gave up an attempt that no longer owns its task", "task", d.Ticket.ID, "attempt", claim.Attempt())
		return d.HandBack(faultPause)
	case err != nil:
		return err
	case t.State.Final():
		return d.Done(ctx)
	default:
		return d.HandBack(t.NotBefore.Sub(t.Now))
	}
}

// claim keeps asking for up to a lease, since a claim whose reply was lost would
// otherwise cost the task an attempt.
func (r *Runner) claim(ctx context.Context, ticket ledger.Ticket, by ledger.Claimant) (*ledger.Claim, error) {
	by.Token, by.Runner, by.Driver = ledger.NewToken(), r.cfg.Name, r.host.Driver.Name()
	by.Lease, by.OwnerCap = r.cfg.Lease, r.cfg.MaxVMsPerOwner
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(50*time.Millisecond), backoff.WithMaxElapsedTime(r.cfg.Lease))
	return backoff.RetryWithData(func() (*ledger.Claim, error) {
		claim, err := r.backend.Ledger.Claim(ctx, ticket, by)
		if _, wait := errors.AsType[*ledger.WaitError](err); wait || errors.Is(err, ledger.ErrSpent) || errors.Is(err, ledger.ErrForgotten) {
			return nil, backoff.Permanent(err)
		}
		return claim, err
	}, backoff.WithContext(pace, ctx))
}

// keep postpones a message's redelivery while the attempt's lease holds, until
// stop has returned. A runner that has lost Redis alone must let the message go.
func (r *Runner) keep(d *queue.Delivery, a *attempt.Attempt) (stop func()) {
	done := make(chan struct{})
	var keeper sync.WaitGroup
	keeper.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(r.cfg.Lease / 3):
				if a.Lease.Holds() {
					_ = d.Keep() // at worst another runner gets it, sees the lease, and hands it back
				}
			}
		}
	})
	return func() {
		close(done)
		keeper.Wait()
	}
}

// begin prepares an attempt for a claim that was asked for at some time. The
// heartbeat renews it until untrack is called.
func (r *Runner) begin(claim *ledger.Claim, asked time.Time, release func()) (_ *attempt.Attempt, untrack func()) {
	a := r.host.NewAttempt(claim, r.draining, release)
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
