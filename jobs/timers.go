package jobs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
)

// Servers keep the timers, and not runners, so one also ends for a sandbox that was drained or lost.

// SandboxEntry reads a sandbox. If its timer has run out, what that calls for is done first.
func (s *Service) SandboxEntry(ctx context.Context, id string) (*ledger.Entry, error) {
	box, err := s.sandboxWithTimeout(ctx, id)
	if err == nil {
		box, err = s.backend.settle(ctx, box)
	}
	return box, classify(err)
}

// SetTimer edits a sandbox's timer. If that pauses it, it returns once it is paused, or with the reason why it runs on.
func (s *Service) SetTimer(ctx context.Context, box *ledger.Entry, edit func(t *ledger.Timer, now time.Time)) (*ledger.Entry, error) {
	box, err := s.backend.Ledger.SetTimer(ctx, &box.Record, edit)
	for err == nil && box.Due() != "" && box.Due() != ledger.Delete {
		box, err = s.backend.takeAction(ctx, box)
	}
	return box, classify(err)
}

// settle returns a sandbox once its timer calls for nothing.
func (b *Backend) settle(ctx context.Context, box *ledger.Entry) (_ *ledger.Entry, err error) {
	for box.Due() != "" {
		if box, err = b.takeAction(ctx, box); err != nil && box == nil {
			return nil, err
		}
	}
	return box, nil
}

// takeAction returns the sandbox beside an error if it could not be paused, and so runs on.
func (b *Backend) takeAction(ctx context.Context, box *ledger.Entry) (*ledger.Entry, error) {
	if box.Due() != ledger.Delete && box.Token != "" {
		switch _, err := b.sleep(ctx, box); {
		case errors.Is(err, ErrFull):
			box, postponeErr := b.Ledger.Postpone(ctx, &box.Record)
			return box, cmp.Or(postponeErr, err)
		case err != nil && !errors.Is(err, ErrLost):
			return nil, err
		}
	}
	return b.endRun(ctx, box)
}

func (b *Backend) endRun(ctx context.Context, box *ledger.Entry) (*ledger.Entry, error) {
	now, taken, err := b.Ledger.EndRun(ctx, &box.Record)
	switch {
	case taken == ledger.Delete && err == nil:
		b.release(context.WithoutCancel(ctx), now)
		fallthrough
	case errors.Is(err, ErrNotFound):
		return nil, errorf(ErrNotFound, "sandbox %q has timed out, and was removed", box.SandboxID())
	case taken == ledger.PauseFiles && err == nil:
		b.sweepSoon(ctx, now)
	}
	return now, err
}

// endRuns takes a step for each timer that has run out. It waits for no sandbox to fall asleep, which would delay the others.
func (b *Backend) endRuns(ctx context.Context) error {
	now, err := b.Ledger.MarkReachable(ctx, reconcileEvery)
	if err != nil {
		return err
	}
	ids, err := b.Ledger.TimersEnded(ctx, now, batchSize)
	if len(ids) == 0 {
		return err
	}
	// In an old copy of the ledger, a timer may have been extended since.
	if err := b.confirmOwnership(ctx); err != nil {
		return err
	}
	var steps errgroup.Group
	steps.SetLimit(16)
	for _, id := range ids {
		steps.Go(func() error {
			if err := b.stepTimer(ctx, id); !errors.Is(err, ErrNotFound) {
				return err
			}
			return nil
		})
	}
	return steps.Wait()
}

func (b *Backend) stepTimer(ctx context.Context, id string) error {
	box, err := b.Ledger.Peek(ctx, id)
	if err == nil {
		box, err = b.endRun(ctx, box)
	}
	if err != nil || box.Due() == "" {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, hedgeDelay)
	defer cancel()
	if answer, _ := b.Queue.CallSandbox(asking, box.Token, queue.Sleep); answer == queue.Full { // or it is asked again until it sleeps
		_, err = b.Ledger.Postpone(ctx, &box.Record)
	}
	return err
}
