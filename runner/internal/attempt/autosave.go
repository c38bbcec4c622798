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

// autosaver saves a sandbox's files as they change, even after a command has committed a state.
type autosaver struct {
	*checkpoints
	// every is how soon a change is to be saved.
	every time.Duration
	// opening is the pause of a try's first scan. It is zero unless the last try
	// met a few writes that never stop, which would only spoil a scan without one.
	opening time.Duration
}

// run saves until awake ends.
func (s *autosaver) run(ctx, awake context.Context) {
	look := s.every * 2 / 5
	delay := look
	var unsavedSince time.Duration
	for saved := true; ; {
		select {
		case <-awake.Done():
			return
		case <-s.lease.After(awake, delay):
		}
		if err := s.box.AwaitChanges(awake, look); err != nil {
			continue // if the guest has gone, awake is about to end
		}
		began := s.lease.Held()
		if saved {
			unsavedSince = began
		}
		var err error
		if saved, err = s.try(ctx, awake, max(shortPause, (began-unsavedSince)/pauseShare)); err != nil {
			delay = max(look, min(2*delay, maxRetryDelay))
		} else {
			delay = s.rest(s.lease.Held() - began)
		}
	}
}

// rest is the time to leave after a try. A write that it just missed is then
// saved in time, if the next takes as long. Where tries are too slow for that,
// the programs still get the processor to themselves for a while.
func (s *autosaver) rest(took time.Duration) time.Duration {
	return max(s.every*7/10-2*took, min(took, s.every/2))
}

// try makes a checkpoint, unless more is left to read than fits in a pause.
func (s *autosaver) try(ctx, awake context.Context, pause time.Duration) (saved bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	call, done := s.within(awake, s.transferLimit(), "the files were not saved")
	defer done()
	defer s.steps.Step(call, telemetry.Checkpoint)(&err)

	limit, last := s.opening, proto.Scanned{}
	s.opening = 0
	for i := range maxScans {
		read := time.Now()
		draft, scanned, err := s.scan(call, limit)
		if err != nil {
			s.warn(call, err, false)
			return false, err
		}
		if i == 0 && draft.Changed && (limit > 0 || !scanned.Consistent) {
			s.opening = pauseAfter(scanned, shortPause)
		}
		if scanned.Consistent && draft.Changed {
			err := s.record(ctx, nil, draft, read)
			return err == nil, err
		}
		if err := draft.Stage(call); err != nil {
			s.log.Warn("leave dropped chunks to the next checkpoint", "error", err)
		}
		s.acknowledge(ctx)
		if !draft.Changed { // the writes were to files that are not saved
			s.recovered()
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

func (s *autosaver) scan(ctx context.Context, pause time.Duration) (draft *checkpoint.Draft, scanned proto.Scanned, err error) {
	draft, err = s.saveScan(ctx, func(ctx context.Context, w io.Writer) (err error) {
		scanned, err = s.box.LiveChanges(ctx, w, pause)
		return err
	})
	return draft, scanned, err
}
