package attempt

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// forkedLayers is how long a parent's chain may grow. Shortening it ends the sharing between earlier forks and later ones.
const forkedLayers = maxLayers * 3 / 4

func (a *Attempt) hasFamily() bool {
	box := a.Claim.Entry.Sandbox
	return box != nil && box.Family != nil
}

// Fork saves the VM, lets it run on, and records copies that begin where it was. As for
// [Checkpoints], ctx is the attempt's. It returns an error for each fork.
func (s *Snapshots) Fork(ctx, copying context.Context, forks []ledger.Fork) []error {
	// No checkpoint may replace the one that goes with the snapshot, until the copies name it too.
	hold := &checkpointHold{Checkpoints: s.Checkpoints}
	defer hold.release()
	noSnapshot, err := "", s.Checkpoints.CommitFiles(ctx, copying)
	if err == nil && slices.ContainsFunc(forks, func(f ledger.Fork) bool { return !f.FilesOnly }) {
		if err = s.snapshotForFork(ctx, copying, hold); s.Unavailable() != nil || errors.Is(err, checkpoint.ErrFull) {
			noSnapshot, err = s.Mask.String(err.Error()), nil
		}
	}
	if err == nil {
		_, err = hold.take(copying)
	}
	if err != nil {
		return slices.Repeat([]error{CauseOr(copying, err)}, len(forks))
	}
	s.sharing.Share()
	errs := make([]error, len(forks))
	for i, f := range forks {
		errs[i] = Retry(ctx, func() error { return s.Claim.Fork(ctx, f, noSnapshot) })
	}
	return errs
}

func (s *Snapshots) snapshotForFork(ctx, copying context.Context, hold *checkpointHold) error {
	if len(s.stored.Layers) >= forkedLayers {
		if err := s.Compact(ctx, copying); err != nil {
			s.Log.Warn("keep a long chain of snapshots", "error", err)
		}
	}
	for {
		capture, err := s.capture(copying, vm.CaptureOptions{Hold: hold.take})
		if err != nil {
			return err
		}
		pause, lost := capture.Continue(copying)
		s.Log.Info("paused for a fork", "pause", pause)
		if err = cmp.Or(lost, capture.Commit(ctx, copying, nil)); !errors.Is(err, ledger.ErrSnapshotDropped) {
			return err
		}
		hold.release() // a capture waits for the guest's own checkpoint, which would wait for this
	}
}

// checkpointHold keeps checkpoints from being taken, past the end of a capture.
type checkpointHold struct {
	*Checkpoints
	unlock func() // nil unless it is held
}

func (h *checkpointHold) take(ctx context.Context) (release func(), err error) {
	if h.unlock == nil {
		h.unlock, err = h.mu.Hold(ctx)
	}
	return func() {}, err
}

func (h *checkpointHold) release() {
	if h.unlock != nil {
		h.unlock()
		h.unlock = nil
	}
}
