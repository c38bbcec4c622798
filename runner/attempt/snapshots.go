package attempt

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// headVersion rises when an older runner could not restore from a head.
	headVersion = 1
	// maxLayers bounds a chain that could not be shortened, since a restore reads all its layers at once.
	maxLayers = 32
)

// head is all that a restore needs besides the VM's pages. It is stored as a line of JSON,
// so it may only gain fields. The output of the background processes follows that line.
type head struct {
	Version int      `json:"version"`
	VM      vm.State `json:"vm"`
	// RootDisk is the sum of the image's disk, whose layout the guest has in its caches.
	RootDisk string `json:"root_disk"`
	// Scan is the guest's last scan that the checkpoint is known to match.
	Scan uint64 `json:"scan"`
	// Secrets are the values that the guest's new commands were given. Retired are earlier
	// ones, which it may still hold, and which must stay masked.
	Secrets   map[string][]byte   `json:"secrets,omitempty"`
	Retired   []map[string][]byte `json:"retired,omitempty"`
	Disturbed bool                `json:"disturbed,omitempty"`
	Policy    json.RawMessage     `json:"policy"`
	// Waiting says that the task left to wait, so its open connections seemed idle.
	Waiting bool `json:"waiting,omitempty"`
}

// Snapshots takes an attempt's snapshots. It is for one goroutine at a time.
type Snapshots struct {
	*Attempt
	store *snapshot.Store
	image *image.Image
	// These are as in a head.
	secrets map[string][]byte
	retired []map[string][]byte

	// stored is the ledger's snapshot, as far as the attempt knows. The next builds on it if chained is set.
	stored  snapshot.Ref
	chained bool
	// checkpoint is the seq of the one that it goes with.
	checkpoint int64
	// last says that the VM ended with it.
	last bool
}

func (a *Attempt) newSnapshots(img *image.Image, secrets map[string]string) (s *Snapshots, err error) {
	entry := a.Claim.Entry
	s = &Snapshots{Attempt: a, image: img, secrets: map[string][]byte{}}
	for name, value := range secrets {
		s.secrets[name] = []byte(value)
	}
	if entry.Stored != nil {
		s.stored, s.chained, s.checkpoint = entry.Stored.Ref, true, entry.Stored.Checkpoint
	}
	if a.Host.NoSnapshots == nil {
		objects := a.sharing.Guard(retryingStore{a.Host.Backend.SnapshotsFor(a.Spec.Owner), a.Lease})
		s.store, err = snapshot.NewStore(objects, a.Host.Key, entry.Scope(), a.Spec.Owner, entry.Token)
	}
	return s, err
}

// Unavailable says why this runner takes no snapshots, or returns nil.
func (s *Snapshots) Unavailable() error { return s.Host.NoSnapshots }

// LastSnapshotTimeout is how long the snapshot of a VM that is leaving its runner may take.
func (a *Attempt) LastSnapshotTimeout() time.Duration {
	return 30*time.Second + time.Duration((a.reservation.Ceiling()+int64(a.Spec.Disk)/4)/int64(64*schemas.MiB))*time.Second
}

// LargestRestorer is the most memory that the attempt could get by moving.
func (a *Attempt) LargestRestorer(ctx context.Context) int64 {
	return a.fleet(ctx).Restoring(a.Host.SnapshotKind).Largest()
}

// Capture is a snapshot that has yet to be stored.
type Capture struct {
	*vm.Snapshot
	snapshots  *Snapshots
	checkpoint int64
	scan       uint64
	waiting    bool
	endStep    func(*error)
}

// Capture stops the VM, between two checkpoints. The caller continues or closes it, and commits the capture.
func (s *Snapshots) Capture(ctx context.Context, idleWait time.Duration) (*Capture, error) {
	return s.capture(ctx, vm.CaptureOptions{IdleWait: idleWait})
}

func (s *Snapshots) capture(ctx context.Context, opts vm.CaptureOptions) (_ *Capture, err error) {
	if err := s.Unavailable(); err != nil {
		return nil, err
	}
	c := &Capture{snapshots: s, waiting: opts.Confirm != nil, endStep: s.Steps.Step(ctx, telemetry.Snapshot)}
	opts.Standalone, opts.EvenIfIdle = !s.chained || len(s.stored.Layers) >= maxLayers, s.policy.OutlivesCommands
	if opts.Freeze, s.last = opts.Freeze || s.policy.Forkable, opts.Last; opts.Hold == nil {
		opts.Hold = s.Checkpoints.mu.Hold
	}
	if c.Snapshot, err = s.VM.Capture(ctx, opts); err != nil {
		if !errors.Is(err, vm.ErrIdle) {
			c.endStep(&err)
		}
		return nil, err
	}
	c.checkpoint, c.scan = s.Claim.CheckpointSeq(), s.Checkpoints.writer.Scan()
	return c, nil
}

// Commit stores the capture with the policy's own state, and records it in the ledger. As
// for [Checkpoints], ctx is the attempt's, and copying may cancel what comes before that write.
func (c *Capture) Commit(ctx, copying context.Context, policy any) (err error) {
	s, parent := c.snapshots, snapshot.Ref{}
	defer c.endStep(&err)
	if !c.Standalone {
		parent = s.stored
	}
	next, err := c.store(copying, parent, policy)
	if err != nil {
		return CauseOr(copying, err)
	}
	s.Reports.Flush() // a restore does not report again what was reported before
	if err := s.record(ctx, parent, next, c.checkpoint); err != nil {
		return err
	}
	if err := c.Stored(); err != nil {
		s.Log.Warn("the next snapshot will hold the whole VM", "error", err)
	}
	return nil
}

func (c *Capture) store(ctx context.Context, parent snapshot.Ref, policy any) (_ snapshot.Ref, err error) {
	s := c.snapshots
	h := head{Version: headVersion, VM: c.State, Scan: c.scan, Secrets: s.secrets, Retired: s.retired, Disturbed: s.Disturbed, Waiting: c.waiting}
	if h.RootDisk, err = s.image.Sum(); err != nil {
		return snapshot.Ref{}, err
	}
	if h.Policy, err = json.Marshal(policy); err != nil {
		return snapshot.Ref{}, err
	}
	encoded, err := json.Marshal(h)
	if err == nil && c.Template != nil {
		parent.Template, err = s.Host.templates.store(ctx, s.store, c.Template)
	}
	if err != nil {
		return snapshot.Ref{}, err
	}
	return s.store.Append(ctx, parent, io.MultiReader(bytes.NewReader(append(encoded, '\n')), c.Output), c.Changes)
}

// A Commit stores a capture, as [Capture.Commit] does.
type Commit func(ctx, copying context.Context) error

// Leave takes a last snapshot and closes the VM. If that fails, the VM runs on. It calls prepare while the VM is stopped.
func (s *Snapshots) Leave(ctx, running context.Context, idleWait time.Duration, prepare func(*Capture) Commit) error {
	return s.leave(ctx, running, vm.CaptureOptions{IdleWait: idleWait, Last: true}, prepare)
}

// LeaveToWait is Leave for a task that only waits. confirm is called with its programs frozen, and may call the snapshot off.
func (s *Snapshots) LeaveToWait(ctx, running context.Context, confirm func(context.Context) error, prepare func(*Capture) Commit) error {
	return s.leave(ctx, running, vm.CaptureOptions{Last: true, Freeze: true, Confirm: confirm}, prepare)
}

func (s *Snapshots) leave(ctx, running context.Context, opts vm.CaptureOptions, prepare func(*Capture) Commit) error {
	copying, done := s.Within(running, s.LastSnapshotTimeout(), "it was not stored")
	defer done()
	for {
		capture, err := s.capture(copying, opts)
		if err != nil {
			return CauseOr(copying, err)
		}
		if err = prepare(capture)(ctx, copying); err == nil {
			capture.Close()
			return nil
		}
		if _, lost := capture.Continue(copying); lost != nil || !errors.Is(err, ledger.ErrSnapshotDropped) {
			return err
		}
	}
}

// record commits a stored snapshot, and deletes what that leaves unused.
func (s *Snapshots) record(ctx context.Context, parent, next snapshot.Ref, checkpoint int64) error {
	stored := ledger.StoredSnapshot{Ref: next, Kind: s.Host.SnapshotKind, Checkpoint: checkpoint, Last: s.last}
	switch err := Retry(ctx, func() error { return s.Claim.Snapshot(ctx, parent, stored) }); {
	case errors.Is(err, ledger.ErrSnapshotDropped):
		s.stored = next
		s.forget(ctx)
		return err
	case err != nil:
		s.Fence() // whether it was committed is unknown, so the sweep decides what stays
		return err
	}
	s.delete(ctx, next)
	s.stored, s.chained, s.checkpoint = next, true, checkpoint
	return nil
}

// Compact shortens the chain of the last snapshot, if that is due.
func (s *Snapshots) Compact(ctx, copying context.Context) error {
	if !s.chained || !s.stored.NeedsCompaction() {
		return nil
	}
	shorter, err := s.store.Compact(copying, s.stored)
	if err != nil {
		s.chained = !snapshot.IsDamaged(err) // a snapshot of the whole VM needs nothing from the store
		return fmt.Errorf("shorten the chain of snapshots: %w", err)
	}
	return s.record(ctx, s.stored, shorter, s.checkpoint)
}

// forget deletes a snapshot that the ledger no longer names.
func (s *Snapshots) forget(ctx context.Context) {
	s.delete(ctx, snapshot.Ref{})
	s.stored, s.chained = snapshot.Ref{}, false
}

func (s *Snapshots) delete(ctx context.Context, kept snapshot.Ref) {
	if s.stored.Layers == nil {
		return
	}
	if err := s.store.Delete(ctx, s.stored, kept); err != nil {
		s.Log.Warn("leave an old snapshot to the next sweep", "error", err)
	}
}
