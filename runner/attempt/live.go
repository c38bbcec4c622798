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

// ShortWriteBlock is how long a live checkpoint may always block the guest's writes.
const ShortWriteBlock = 200 * time.Millisecond

// CommitLive commits the files without freezing the VM, much as a VM is migrated live.
// A scan copies what has changed while the programs run on. If nothing was written
// meanwhile, that is the checkpoint. Otherwise it is staged, and once little enough is
// left, a last scan copies the rest with writes blocked. So every checkpoint is of one
// moment, which is what a database needs to recover.
//
// It reports false if more is left to read than fits in maxBlock, the time for which writes may be blocked.
func (c *Checkpoints) CommitLive(ctx, copying context.Context, maxBlock time.Duration) (saved bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	copying, done := c.Within(copying, c.TransferTimeout(), "the files were not saved")
	defer done()
	defer c.Steps.Step(copying, telemetry.Checkpoint)(&err)

	limit, last := c.firstWriteBlock, proto.Scanned{}
	c.firstWriteBlock = 0
	for i := range maxScans {
		read := time.Now()
		draft, scanned, err := c.scanLive(copying, limit)
		if err != nil {
			c.warn(copying, err, false)
			return false, err
		}
		if i == 0 && draft.Changed && (limit > 0 || !scanned.Consistent) {
			c.firstWriteBlock = writeBlockAfter(scanned, ShortWriteBlock)
		}
		if scanned.Consistent && draft.Changed {
			err := c.record(ctx, nil, draft, read)
			return err == nil, err
		}
		if err := draft.Stage(copying); err != nil {
			c.Log.Warn("leave dropped chunks to the next checkpoint", "error", err)
		}
		c.acknowledge(ctx)
		if !draft.Changed { // the writes were to files that are not saved
			c.recovered()
			return true, nil
		}
		if limit = writeBlockAfter(scanned, maxBlock); limit == 0 && i > 0 && scanned.Reading > last.Reading*3/4 {
			break // the scans are not catching up
		}
		last = scanned
	}
	return false, nil
}

// writeBlockAfter returns how long the scan that follows one may block writes, or zero if it
// would need longer than maxBlock. The time to walk the folders is always allowed, since every scan needs it.
func writeBlockAfter(scanned proto.Scanned, maxBlock time.Duration) time.Duration {
	if maxBlock = max(maxBlock, scanned.Walking); scanned.Reading > maxBlock {
		return 0
	}
	return 2 * (scanned.Walking + maxBlock)
}

func (c *Checkpoints) scanLive(ctx context.Context, maxBlock time.Duration) (draft *checkpoint.Draft, scanned proto.Scanned, err error) {
	draft, err = c.saveScan(ctx, func(ctx context.Context, w io.Writer) (err error) {
		scanned, err = c.VM.LiveChanges(ctx, w, maxBlock)
		return err
	})
	return draft, scanned, err
}
