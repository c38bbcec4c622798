package jobs

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Events replays a task's events after a seq, and follows them. It gives each
// once, and ends after the final event of a task that is in a final state.
func (s *Service) Events(ctx context.Context, id string, after int64) iter.Seq2[schemas.Event, error] {
	return func(yield func(schemas.Event, error) bool) {
		t, err := s.task(ctx, id)
		if err == nil {
			err = s.backend.follow(ctx, t, after, func(e schemas.Event) bool { return yield(e, nil) })
		}
		if err != nil {
			yield(schemas.Event{}, classify(err))
		}
	}
}

func (b *Backend) follow(ctx context.Context, t *ledger.Entry, after int64, visit func(schemas.Event) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !t.State.Final() {
		_ = b.Queue.Listen(ctx) // without it, the follower polls
	} else if !t.AllPublished() { // the stream alone would leave a gap before the final event
		if err := unlessFull(b.Ledger.Publish(ctx, t.ID)); err != nil {
			return err
		}
	}
	for {
		hint := make(chan struct{}, 1)
		for e, err := range b.Queue.Events(ctx, t.ID, b.whenEnded(ctx, t, hint)) {
			if err != nil {
				return err
			}
			if e.Incarnation != t.Incarnation || e.Seq <= after {
				continue
			}
			if after = e.Seq; !visit(e) {
				return nil
			}
			if e.Type.Final() && len(hint) == 0 {
				hint <- struct{}{}
			}
		}
		var err error
		if t, err = b.Reread(ctx, t); err != nil {
			return err
		}
		if t.State.Final() { // else a user has just retried it
			if after < t.Events { // the stream has dropped it, or has yet to get it
				visit(t.FinalEvent())
			}
			return nil
		}
	}
}

// whenEnded returns a channel that is closed once the task is final or gone.
// It polls, in case the event that says so never comes. A hint makes it look at once.
func (b *Backend) whenEnded(ctx context.Context, t *ledger.Entry, hint <-chan struct{}) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		for final := t.State.Final(); !final; {
			select {
			case <-ctx.Done():
				return
			case <-hint:
			case <-time.After(b.Queue.PollInterval()):
			}
			// A final event still in the outbox may have others before it: wait for them.
			now, err := b.Reread(ctx, t)
			final = errors.Is(err, ErrNotFound) || err == nil && now.State.Final() && (now.AllPublished() || b.Ledger.Publish(ctx, t.ID) == nil)
		}
		close(ended)
	}()
	return ended
}

// Reread reads the same incarnation of a task again.
func (b *Backend) Reread(ctx context.Context, t *ledger.Entry) (*ledger.Entry, error) {
	if err := b.rereads.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer b.rereads.Release(1)
	now, err := b.Ledger.Get(ctx, t.ID)
	if errors.Is(err, ErrNotFound) || err == nil && now.Incarnation != t.Incarnation {
		return nil, errorf(ErrNotFound, "%q was removed", t.VM.ID)
	}
	return now, err
}

// Listen readies the server for followers. It fails if they could not be served just now.
func (s *Service) Listen(ctx context.Context) error { return classify(s.backend.Queue.Listen(ctx)) }
