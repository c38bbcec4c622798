package sandbox

import (
	"context"
	"time"

	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// A large file that never stops changing cannot be saved unless writes are blocked for longer.
	// That may take up to 1/writeBlockShare of the time for which the files have been unsaved.
	writeBlockShare = 20
	// maxRetryDelay bounds the backoff after a failed save.
	maxRetryDelay = 30 * time.Second
)

// startAutosave saves the files as they change, even after a command has committed
// a state, until stop has returned.
func (s *Sandbox) startAutosave(ctx context.Context, every schemas.Interval) (stop func()) {
	if every == schemas.Off {
		return func() {}
	}
	return attempt.Background(ctx, func(awake context.Context) { s.autosave(ctx, awake, time.Duration(every)) })
}

func (s *Sandbox) autosave(ctx, awake context.Context, every time.Duration) {
	poll := every * 2 / 5
	delay := poll
	var unsavedSince time.Duration
	for saved := true; ; {
		select {
		case <-awake.Done():
			return
		case <-s.Lease.After(awake, delay):
		}
		if err := s.VM.AwaitChanges(awake, poll); err != nil {
			continue // if the guest has gone, the sandbox is about to end
		}
		began := s.Lease.Held()
		if saved {
			unsavedSince = began
		}
		var err error
		if saved, err = s.Checkpoints.CommitLive(ctx, awake, max(attempt.ShortWriteBlock, (began-unsavedSince)/writeBlockShare)); err != nil {
			delay = max(poll, min(2*delay, maxRetryDelay))
		} else {
			delay = delayAfter(s.Lease.Held()-began, every)
		}
	}
}

// delayAfter is the time to leave after a save. A write that it just missed is then
// saved in time, if the next takes as long. Where saves are too slow for that,
// the programs still get the processor to themselves for a while.
func delayAfter(took, every time.Duration) time.Duration {
	return max(every*7/10-2*took, min(took, every/2))
}
