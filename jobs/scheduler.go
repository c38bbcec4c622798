package jobs

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// The scheduler takes tasks through their gates, and offers them as runners have room. All that it
// knows is in the ledger. Every daemon runs one for the changes that it makes itself, and servers
// also look each second for what a daemon that died has left.

const (
	scheduleEvery = time.Second
	// runnersLag is how long runners leave an alarm to the servers, which are fewer.
	runnersLag = 2 * time.Second
	// maxAdvancing lets that many changes share Redis's syncs.
	maxAdvancing = 16
)

// agenda holds the queues in which something has changed.
type agenda struct {
	// These wake the scheduler's two loops.
	toAdvance, toFill chan struct{}

	mu     sync.Mutex
	queues map[string]bool
}

func newAgenda() *agenda {
	return &agenda{toAdvance: make(chan struct{}, 1), toFill: make(chan struct{}, 1), queues: map[string]bool{}}
}

func (a *agenda) add(queue string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.queues[queue] = true
	notify(a.toAdvance)
	notify(a.toFill)
}

// notify wakes whoever waits on a channel with a buffer of one.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (a *agenda) take() map[string]bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	queues := a.queues
	a.queues = map[string]bool{}
	return queues
}

// Reschedule has this daemon's scheduler look at some queues, whose runners' room has changed.
func (b *Backend) Reschedule(queues ...string) {
	for _, name := range queues {
		b.agenda.add(name)
	}
}

// Schedule is a runner's scheduler. It returns once ctx is done.
func (b *Backend) Schedule(ctx context.Context) { b.schedule(ctx, runnersLag, 0) }

// schedule also looks at everything at an interval, unless that is zero.
// Its two loops run side by side, so that one owner's many gates delay no offer.
func (b *Backend) schedule(ctx context.Context, lag, interval time.Duration) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() {
		b.onChange(ctx, b.agenda.toAdvance, interval, "advance waiting tasks", func(bool) (time.Duration, error) { return b.advanceDue(ctx, lag) })
	})
	b.onChange(ctx, b.agenda.toFill, interval, "offer tasks", func(everywhere bool) (time.Duration, error) { return 0, b.fill(ctx, everywhere) })
}

// onChange repeats a job, which may say how soon it has more to do even if nothing changes.
func (b *Backend) onChange(ctx context.Context, changed <-chan struct{}, interval time.Duration, name string, job func(everywhere bool) (next time.Duration, _ error)) {
	tick := time.Tick(interval)
	for everywhere, failing := true, false; ctx.Err() == nil; {
		next, err := job(everywhere)
		if err != nil && !failing && ctx.Err() == nil {
			b.Log.Warn("cannot "+name+"; will keep trying", "error", err)
		}
		var alarm <-chan time.Time
		wake := changed
		if failing, everywhere = err != nil, err != nil; failing {
			alarm, wake = time.After(scheduleEvery/2), nil
		} else if next > 0 {
			alarm = time.After(next)
		}
		select {
		case <-ctx.Done():
		case <-wake:
		case <-alarm:
		case <-tick:
			everywhere = true
		}
	}
}

func (b *Backend) advanceDue(ctx context.Context, lag time.Duration) (next time.Duration, _ error) {
	due, next, err := b.Ledger.Due(ctx, lag, batchSize)
	if err != nil {
		return 0, err
	}
	var advancing errgroup.Group
	advancing.SetLimit(maxAdvancing)
	for _, d := range due {
		advancing.Go(func() error {
			if err := b.advance(ctx, d); err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
			return b.Ledger.Done(ctx, d)
		})
	}
	if len(due) >= batchSize {
		next = time.Nanosecond
	}
	return next, advancing.Wait()
}

func (b *Backend) advance(ctx context.Context, d ledger.Due) error {
	t, err := b.Ledger.Advance(ctx, d)
	if err == nil && t.State.Final() && len(t.Attempts) == t.RoundStart { // it has ended at a gate
		err = b.Queue.Withdraw(ctx, &t.Record)
	}
	switch {
	case err != nil:
		return err
	case t.CancelRequested:
		return b.cancelDescendants(ctx, &t.Record, t.Now)
	case t.State == schemas.StateCancelled:
		return b.cancelDescendants(ctx, &t.Record, t.EndedAt)
	}
	return nil
}

// fill offers tasks in the queues on the agenda, and perhaps in all that have runners.
func (b *Backend) fill(ctx context.Context, everywhere bool) (errs error) {
	queues := b.agenda.take()
	if err := b.Queue.Connected(); err != nil {
		return err
	}
	fleet, err := b.Ledger.Fleet(ctx)
	if err != nil {
		return err
	}
	if everywhere {
		for _, name := range fleet.Queues() {
			queues[name] = true
		}
	}
	for name := range queues {
		offered, err := b.Ledger.Fill(ctx, name, fleet.Room(name))
		errs = errors.Join(errs, err, b.Queue.OfferAll(ctx, offered)) // the reconciler repeats one that fails
	}
	return errs
}

// enqueue gives a task that has just been recorded its message. If the queue has filled
// up since it was checked, the task is still accepted: the reconciler does this later.
func (b *Backend) enqueue(ctx context.Context, t *ledger.Entry, turn queue.Turn) (err error) {
	if t.OfferNow || t.Stage == ledger.Delivered {
		err = b.Queue.Offer(ctx, t, turn)
	} else {
		err = b.Queue.Hold(ctx, queue.WorkOf(t), turn)
	}
	return unlessFull(err)
}

// ensureMessage gives a task the message that it should have, if it lacks that.
func (b *Backend) ensureMessage(ctx context.Context, r *ledger.Record) error {
	if r.State.Final() {
		return nil
	}
	held, err := b.Ledger.AwaitsTurn(ctx, r)
	if err != nil {
		return err
	}
	has := b.Queue.Offered
	if held {
		has = b.Queue.Has
	}
	if present, err := has(ctx, r); present || err != nil {
		return err
	}
	t, err := b.Ledger.Get(ctx, r.ID)
	switch {
	case err != nil || t.State.Final():
		return err
	case held:
		return unlessFull(b.Queue.Hold(ctx, queue.WorkOf(t), queue.Turn{}))
	}
	return unlessFull(b.Queue.Offer(ctx, t, queue.Turn{}))
}

func unlessFull(err error) error {
	if errors.Is(err, queue.ErrFull) {
		return nil
	}
	return err
}

// TakeBack ends the offer of a task that is to wait in the ledger.
func (b *Backend) TakeBack(ctx context.Context, d *queue.Delivery) error {
	switch t, err := b.Ledger.Peek(ctx, d.Ticket.ID); {
	case err != nil:
		return d.Redeliver(time.Second)
	case t.Stage == ledger.Delivered: // it is in no line, so nothing would offer it again
		return d.Redeliver(max(t.Waited()/4, time.Second))
	}
	if err := b.Queue.Hold(ctx, d.Work, queue.Turn{}); err != nil {
		return err
	}
	if err := d.Remove(ctx); err != nil {
		return err
	}
	// Last, since an offer that is made while the message is still there adds none.
	t, err := b.Ledger.Peek(ctx, d.Ticket.ID)
	if err == nil {
		err = b.Ledger.Recall(ctx, t)
	}
	return err
}

// Retire deletes the messages of a round that is over.
func (b *Backend) Retire(ctx context.Context, d *queue.Delivery) error {
	if d.Held || d.InitialRecord == nil {
		if err := b.Queue.Release(ctx, d.Ticket); err != nil {
			return err
		}
	}
	return d.Ack(ctx)
}
