package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/schemas"
)

// StoredSnapshot is where a record's newest snapshot lies, and what it goes with.
type StoredSnapshot struct {
	snapshot.Ref
	// Kind is that of the runners which can restore it.
	Kind string `json:"kind"`
	// Checkpoint is the seq of the last checkpoint when it was taken, or 0.
	Checkpoint int64 `json:"checkpoint,omitempty"`
	// Last says that the VM ran no further.
	Last bool `json:"last,omitempty"`
}

// ErrSnapshotDropped means that the snapshot which another was to build on is gone.
var ErrSnapshotDropped = errors.New("the last snapshot was dropped")

// snapshotToRestore is the seq of the stored snapshot, or 0 if there is none or a checkpoint is newer.
func (r *Record) snapshotToRestore() int64 {
	if r.Stored == nil || r.Stored.Checkpoint != r.CheckpointSeq() {
		return 0
	}
	return r.Snapshot.Seq
}

// origin is what an attempt begins with if it has no snapshot.
func origin(checkpoint int64) schemas.Origin {
	if checkpoint == 0 {
		return schemas.FromNothing
	}
	return schemas.FromCheckpoint
}

// Snapshot commits a snapshot that was built on parent, which is zero if it stands alone.
// One with the same head as its parent is the same snapshot, as a shorter chain.
//
// After [ErrSnapshotDropped] it was not committed. After any other error it may have
// been, and the same call must be repeated until it succeeds or is fenced.
func (c *Claim) Snapshot(ctx context.Context, parent snapshot.Ref, next StoredSnapshot) error {
	_, err := c.write(ctx, func(tx *txn) error {
		is := func(ref snapshot.Ref) bool {
			return tx.Stored != nil && tx.Stored.Head == ref.Head && slices.Equal(tx.Stored.Layers, ref.Layers)
		}
		switch {
		case is(next.Ref):
			return errUnchanged
		case parent.Layers != nil && !is(parent):
			return ErrSnapshotDropped
		}
		if tx.Stored, tx.Dropped = &next, ""; next.Head != parent.Head {
			tx.countSnapshot(next)
		}
		return nil
	})
	return err
}

func (tx *txn) countSnapshot(stored StoredSnapshot) {
	seq := int64(1)
	if tx.Snapshot != nil {
		seq += tx.Snapshot.Seq
	}
	tx.Snapshot = &schemas.Snapshot{Seq: seq, Time: tx.Now, Bytes: stored.Increment()}
	tx.last().Snapshotted = tx.Sandbox == nil || stored.Last // a sandbox never goes back in time
	tx.emitOptional(schemas.Event{Type: schemas.EventSnapshot, Snapshot: seq})
}

// FallBack records that the attempt cannot begin with its snapshot after all, and drops that.
func (c *Claim) FallBack(ctx context.Context, why string) error {
	_, err := c.write(ctx, func(tx *txn) error {
		if tx.last().BeganWith != schemas.FromSnapshot {
			return errUnchanged
		}
		tx.fallBack(why)
		return nil
	})
	return err
}

func (tx *txn) fallBack(why string) {
	instead := "started over, since there is no checkpoint"
	if tx.Sandbox != nil {
		instead = wokeWithFiles
	} else if seq := tx.CheckpointSeq(); seq > 0 {
		instead = fmt.Sprintf("resumed from checkpoint %d", seq)
	}
	if tx.Snapshot != nil { // or it is a fork that never had one
		why = fmt.Sprintf("snapshot %d %s", tx.Snapshot.Seq, why)
	}
	a := tx.last()
	a.BeganWith, a.Snapshot, a.Fallback = origin(tx.CheckpointSeq()), 0, why
	tx.Stored, tx.Dropped, tx.Message = nil, "", a.Fallback+"; "+instead
	tx.emit(schemas.Event{Type: schemas.EventWarning, Message: tx.Message})
}

// DropSnapshot gives up the snapshot that the attempt began with. The next attempt says why.
func (c *Claim) DropSnapshot(ctx context.Context, why string) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.Stored, tx.Dropped = nil, why
		return nil
	})
	return err
}

const droppedForRoom = "was dropped to make room in the store"

// WithSnapshots returns up to n records that have a stored snapshot, of one owner or of [Everyone].
func (l *Ledger) WithSnapshots(ctx context.Context, owner string, n int) (map[string]*Record, error) {
	ids, _, err := l.page(ctx, snapshotIndex(owner), "", n)
	if err != nil {
		return nil, err
	}
	return l.Records(ctx, ids...)
}

// DropSnapshot gives up a record's snapshot to make room, and returns it for the caller to
// delete. It returns nil if there is none. A running attempt's next one stands alone.
func (l *Ledger) DropSnapshot(ctx context.Context, seen *Record) (dropped *StoredSnapshot, _ error) {
	_, err := l.updateIncarnation(ctx, seen, func(tx *txn) error {
		if dropped = tx.Stored; dropped == nil {
			return errUnchanged
		}
		tx.Stored, tx.Dropped = nil, droppedForRoom
		message := fmt.Sprintf("snapshot %d %s", tx.Snapshot.Seq, droppedForRoom)
		if tx.State != schemas.StateRunning {
			tx.Message = message
		}
		tx.emitOptional(schemas.Event{Type: schemas.EventWarning, Message: message})
		return nil
	})
	return dropped, err
}
