package attempt

import (
	"context"
	"io"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
)

// maxScans bounds one call of CommitLive.
const maxScans = 6

// ShortPause is how long writes may always be held back to read what is left.
const ShortPause = 200 * time.Millisecond

// CommitLive commits the files without freezing the VM, much as a VM is migrated live.
// A scan copies what has changed while the programs run on. If nothing was written
// meanwhile, that is the checkpoint. Otherwise it is staged, and once little enough is
// left, a last scan copies the rest with writes held back. So every checkpoint is of one
// moment, which is what a database needs to recover.
//
// It reports false if more is left to read than fits in the pause.
func (c *Checkpoints) CommitLive(ctx, awake context.Context, pause time.Duration) (saved bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call, done := c.Within(awake, c.TransferTimeout(), "the files were not saved")
	defer done()
	defer c.Steps.Step(call, telemetry.Checkpoint)(&err)

	limit, last := c.firstPause, proto.Scanned{}
	c.firstPause = 0
	for i := range maxScans {
		read := time.Now()
		draft, scanned, err := c.scanLive(call, limit)
		if err != nil {
			c.warn(call, err, false)
			return false, err
		}
		if i == 0 && draft.Changed && (limit > 0 || !scanned.Consistent) {
			c.firstPause = pauseAfter(scanned, ShortPause)
		}
		if scanned.Consistent && draft.Changed {
			err := c.record(ctx, nil, draft, read)
			return err == nil, err
		}
		if err := draft.Stage(call); err != nil {
			c.Log.Warn("leave dropped chunks to the next checkpoint", "error", err)
		}
		c.acknowledge(ctx)
		if !draft.Changed { // the writes were to files that are not saved
			c.recovered()
			return true, nil
		}
		if limit = pauseAfter(scanned, pause); limit == 0 && i > 0 && scanned.Reading > last.Reading*3/4 {
			break // the scans are not catching up
		}
		last = scanned
	}
	return false, nil
}

// pauseAfter returns how long the scan that follows one may hold writes back,
// or zero if it would need too long. No scan is quicker than its walk.
func pauseAfter(scanned proto.Scanned, pause time.Duration) time.Duration {
	if pause = max(pause, scanned.Walking); scanned.Reading > pause {
		return 0
	}
	return 2 * (scanned.Walking + pause)
}

func (c *Checkpoints) scanLive(ctx context.Context, pause time.Duration) (draft *checkpoint.Draft, scanned proto.Scanned, err error) {
	draft, err = c.saveScan(ctx, func(ctx context.Context, w io.Writer) (err error) {
		scanned, err = c.VM.LiveChanges(ctx, w, pause)
		return err
	})
	return draft, scanned, err
}
