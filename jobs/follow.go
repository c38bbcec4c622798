package jobs

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// endPoll is how often a follower asks the ledger whether its task has ended,
// in case the event that says so never comes.
const endPoll = 2 * time.Second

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

func (b *Backend) follow(ctx context.Context, t *ledger.Task, after int64, visit func(schemas.Event) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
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
		if t, err = b.reread(ctx, t); err != nil {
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
// A hint makes it look at once.
func (b *Backend) whenEnded(ctx context.Context, t *ledger.Task, hint <-chan struct{}) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		for final := t.State.Final(); !final; {
			select {
			case <-ctx.Done():
				return
			case <-hint:
			case <-time.After(endPoll):
			}
			// A final event still in the outbox may have others before it: wait for them.
			now, err := b.reread(ctx, t)
			final = errors.Is(err, ErrNotFound) || err == nil && now.State.Final() && b.Ledger.Publish(ctx, t.ID) == nil
		}
		close(ended)
	}()
	return ended
}

// reread reads the same incarnation of a task again.
func (b *Backend) reread(ctx context.Context, t *ledger.Task) (*ledger.Task, error) {
	now, err := b.Ledger.Get(ctx, t.ID)
	if errors.Is(err, ErrNotFound) || err == nil && now.Incarnation != t.Incarnation {
		return nil, errorf(ErrNotFound, "%q was removed", t.Spec.ID)
	}
	return now, err
}

// LogOptions select a task's output.
type LogOptions struct {
	// Follow waits for more, until the task or the attempt has ended.
	Follow bool
	// Attempt selects one attempt. Zero is all.
	Attempt int
	// After is the cursor of the last piece that the reader already has.
	After uint64
}

// Logs replays a task's output.
func (s *Service) Logs(ctx context.Context, id string, opts LogOptions) iter.Seq2[schemas.Output, error] {
	return func(yield func(schemas.Output, error) bool) {
		t, err := s.task(ctx, id)
		if err == nil && opts.Attempt > len(t.Attempts) && (t.State.Final() || !opts.Follow) {
			err = errorf(ErrNotFound, "task %q has no attempt %d: it has had %d", id, opts.Attempt, len(t.Attempts))
		}
		if err != nil {
			yield(schemas.Output{}, err)
			return
		}
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		end := make(chan struct{})
		go func() {
			if err := s.backend.awaitOutputEnd(ctx, t, opts); err != nil {
				cancel(err)
			} else {
				close(end)
			}
		}()
		for out, err := range s.backend.Queue.Output(ctx, &t.Record, opts.After, end) {
			if err != nil && ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			if (err != nil || opts.Attempt == 0 || out.Attempt == opts.Attempt) && !yield(out, classify(err)) {
				return
			}
		}
	}
}

// awaitOutputEnd returns once no more of the selected output will be written.
// A runner stores all of an attempt's output before it reports the attempt's end.
func (b *Backend) awaitOutputEnd(ctx context.Context, t *ledger.Task, opts LogOptions) error {
	attemptOver := opts.Attempt > 0 && opts.Attempt <= len(t.Attempts) && t.Attempts[opts.Attempt-1].Outcome != ""
	if !opts.Follow || t.State.Final() || attemptOver {
		return nil
	}
	return b.follow(ctx, t, t.Events, func(e schemas.Event) bool {
		return opts.Attempt == 0 || e.Type != schemas.EventRetrying || e.Attempt < opts.Attempt
	})
}
