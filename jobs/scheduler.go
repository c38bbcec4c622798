package jobs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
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
	changed chan struct{}

	mu     sync.Mutex
	queues map[string]bool
}

func newAgenda() *agenda { return &agenda{changed: make(chan struct{}, 1), queues: map[string]bool{}} }

func (a *agenda) add(queue string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.queues[queue] = true
	select {
	case a.changed <- struct{}{}:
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
func (b *Backend) Schedule(ctx context.Context) { b.schedule(ctx, runnersLag, nil) }

// schedule fills all queues whenever tick fires.
func (b *Backend) schedule(ctx context.Context, lag time.Duration, tick <-chan time.Time) {
	for everywhere, failing := true, false; ctx.Err() == nil; {
		next, err := b.scheduleOnce(ctx, lag, everywhere)
		if err != nil && !failing && ctx.Err() == nil {
			b.Log.Warn("cannot schedule; will keep trying", "error", err)
		}
		changed := b.agenda.changed
		if failing, everywhere = err != nil, err != nil; failing {
			next, changed = scheduleEvery/2, nil
		}
		var alarm <-chan time.Time
		if next > 0 {
			alarm = time.After(next)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-alarm:
		case <-tick:
			everywhere = true
		}
	}
}

// scheduleOnce says how soon it has more to do even if nothing changes, or returns zero.
func (b *Backend) scheduleOnce(ctx context.Context, lag time.Duration, everywhere bool) (next time.Duration, _ error) {
	due, next, err := b.Ledger.Due(ctx, lag, batchSize)
	if err != nil {
		return 0, err
	}
	var advancing errgroup.Group
	advancing.SetLimit(maxAdvancing)
	for _, d := range due {
		advancing.Go(func() error {
			if err := b.advance(ctx, d.ID); err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
			return b.Ledger.Done(ctx, d)
		})
	}
	if len(due) >= batchSize {
		next = time.Nanosecond
	}
	return next, errors.Join(advancing.Wait(), b.fill(ctx, everywhere))
}

func (b *Backend) advance(ctx context.Context, id string) error {
	t, err := b.Ledger.Advance(ctx, id)
	if err != nil {
		return err
	}
	if t.State.Final() && len(t.Attempts) == t.RoundStart { // it has failed at a gate
		return b.Queue.Withdraw(ctx, &t.Record)
	}
	return b.cancelChildren(ctx, &t.Record)
}

// fill offers tasks in the queues on the agenda, or in all that have runners.
func (b *Backend) fill(ctx context.Context, everywhere bool) (errs error) {
	queues := b.agenda.take()
	if len(queues) == 0 && !everywhere {
		return nil
	}
	if err := b.Queue.Connected(); err != nil {
		return err
	}
	fleet, err := b.Ledger.Fleet(ctx)
	if err != nil {
		return err
	}
	for _, r := range fleet {
		for _, name := range r.Queues {
			queues[name] = queues[name] || everywhere
		}
	}
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		if queues[name] {
			offered, err := b.Ledger.Fill(ctx, name, fleet.Room(name))
			errs = errors.Join(errs, err, b.Queue.OfferAll(ctx, offered)) // the reconciler repeats one that fails
		}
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
	if err := d.Ack(ctx); err != nil {
		return err
	}
	// Last, since an offer that is made while the message is still there adds none.
	t, err := b.Ledger.Peek(ctx, d.Ticket.ID)
	if err == nil && t.Stage == ledger.InLine {
		err = b.Ledger.Recall(ctx, &t.Record)
	}
	return err
}

// Retire deletes the messages of a round that is over.
func (b *Backend) Retire(ctx context.Context, d *queue.Delivery) error {
	if d.InitialRecord == nil {
		if err := b.Queue.Release(ctx, d.Ticket); err != nil {
			return err
		}
	}
	return d.Ack(ctx)
}
