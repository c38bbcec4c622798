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
		err = hold.take(copying)
	}
	if err == nil {
		err = s.share(ctx)
	}
	if err != nil {
		return slices.Repeat([]error{CauseOr(copying, err)}, len(forks))
	}
	errs := make([]error, len(forks))
	for i, f := range forks {
		errs[i] = Retry(ctx, func() error { return s.Claim.Fork(ctx, f, noSnapshot) })
	}
	return errs
}

// share leaves all that the attempt has stored so far to the sweep. No checkpoint or snapshot may be under way.
func (s *Snapshots) share(ctx context.Context) error {
	writer := ledger.NewToken()
	if err := Retry(ctx, func() error { return s.Claim.Share(ctx, writer) }); err != nil {
		s.Fence() // it is unknown which objects the sweep would spare
		return err
	}
	s.sharing.ShareAllBut(writer)
	if s.Checkpoints.writer.SetToken(writer); s.store != nil {
		s.store.SetToken(writer)
	}
	s.keepBase()
	return nil
}

func (s *Snapshots) snapshotForFork(ctx, copying context.Context, hold *checkpointHold) error {
	if len(s.stored.Layers) >= forkedLayers {
		if err := s.Compact(ctx, copying); err != nil {
			s.Log.Warn("keep a long chain of snapshots", "error", err)
		}
	}
	for {
		if err := s.captureAndCommit(ctx, copying, hold); !errors.Is(err, ledger.ErrSnapshotDropped) {
			return err
		}
		hold.release() // a capture waits for the guest's own checkpoint, which would wait for this
	}
}

func (s *Snapshots) captureAndCommit(ctx, copying context.Context, hold *checkpointHold) error {
	holdOn := func(ctx context.Context) (release func(), _ error) { return func() {}, hold.take(ctx) }
	capture, err := s.capture(copying, vm.CaptureOptions{Hold: holdOn})
	if err != nil {
		return err
	}
	discard, err := capture.KeepOutput()
	defer discard()
	pause, lost := capture.Continue(copying)
	s.Log.Info("paused for a fork", "pause", pause)
	if err := cmp.Or(err, lost); err != nil {
		capture.endStep(&err)
		return err
	}
	return capture.Commit(ctx, copying, nil)
}

// checkpointHold keeps checkpoints from being taken, past the end of a capture.
type checkpointHold struct {
	*Checkpoints
	unlock func() // nil unless it is held
}

func (h *checkpointHold) take(ctx context.Context) (err error) {
	if h.unlock == nil {
		h.unlock, err = h.mu.Hold(ctx)
	}
	return err
}

func (h *checkpointHold) release() {
	if h.unlock != nil {
		h.unlock()
		h.unlock = nil
	}
}
