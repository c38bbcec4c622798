package attempt

import (
	"context"
	"io"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
)

// A sandbox's files are saved much as a VM is migrated live. A scan copies what
// has changed while the programs run on. If nothing was written meanwhile, that
// is the checkpoint. Otherwise it is staged, and once little enough is left, a
// last scan copies the rest with writes held back. So every checkpoint is of one
// moment, which is what a database needs to recover.
const (
	// shortPause is how long writes may always be held back to read what is left.
	shortPause = 200 * time.Millisecond
	// A large file that never stops changing needs a longer pause. It is allowed
	// once it is no more than one part in this many of the time left unsaved.
	pauseShare = 20
	// maxScans bounds one try.
	maxScans = 6
	// maxRetryDelay is how far the tries thin out while they fail.
	maxRetryDelay = 30 * time.Second
)

// autosave saves a sandbox's files within some time of their changing, until awake ends.
// It goes on after a command has committed a state.
func (c *checkpoints) autosave(ctx, awake context.Context, within time.Duration) {
	// The rest of the time is for the save itself.
	period := within * 2 / 5
	delay := period
	var unsavedSince time.Duration
	for saved := true; ; {
		select {
		case <-awake.Done():
			return
		case <-c.lease.After(awake, delay):
		}
		if err := c.box.AwaitChanges(awake, period); err != nil {
			continue // if the guest has gone, awake is about to end
		}
		began := c.lease.Held()
		if saved {
			unsavedSince = began
		}
		var err error
		if saved, err = c.commitLive(ctx, awake, max(shortPause, (began-unsavedSince)/pauseShare)); err != nil {
			delay = max(period, min(2*delay, maxRetryDelay))
		} else {
			delay = max(period-(c.lease.Held()-began), period/2)
		}
	}
}

// commitLive tries for a checkpoint that holds writes back for about pause at
// most. It reports false, and no error, if the files change too fast for that.
func (c *checkpoints) commitLive(ctx, awake context.Context, pause time.Duration) (saved bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call, done := c.within(awake, c.transferLimit(), "the files were not saved")
	defer done()
	defer c.steps.Step(call, telemetry.Checkpoint)(&err)

	var limit time.Duration // of the next scan's pause
	var last proto.Scanned
	for i := range maxScans {
		read := time.Now()
		draft, scanned, err := c.saveLive(call, limit)
		if err != nil {
			c.warn(call, err, false)
			return false, err
		}
		if scanned.Consistent && draft.Changed {
			err := c.record(ctx, nil, draft, read)
			return err == nil, err
		}
		if err := draft.Stage(call); err != nil {
			c.log.Warn("leave dropped chunks to the next checkpoint", "error", err)
		}
		c.acknowledge(ctx)
		switch {
		case !draft.Changed: // the writes were to files that are not saved
			c.recovered()
			return true, nil
		case scanned.Reading <= pause && limit == 0:
			limit = 2 * (scanned.Walking + pause)
		case i == 0 || scanned.Reading < last.Reading*3/4:
			limit = 0
		default:
			return false, nil
		}
		last = scanned
	}
	return false, nil
}

func (c *checkpoints) saveLive(ctx context.Context, pause time.Duration) (draft *checkpoint.Draft, scanned proto.Scanned, err error) {
	draft, err = c.saveScan(ctx, func(ctx context.Context, w io.Writer) (err error) {
		scanned, err = c.box.LiveChanges(ctx, w, pause)
		return err
	})
	return draft, scanned, err
}
