package jobs

import (
	"context"
	"errors"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// displacingStore drops snapshots when an owner's checkpoint or upload finds no room.
type displacingStore struct {
	checkpoint.Store
	backend *Backend
	owner   string
}

func (s displacingStore) Put(ctx context.Context, name string, data []byte) error {
	if err := s.Store.Put(ctx, name, data); !errors.Is(err, checkpoint.ErrFull) {
		return err
	}
	// Several objects meet the limit together, and one snapshot may make room for all.
	s.backend.displacing.Lock()
	defer s.backend.displacing.Unlock()
	for {
		full := s.Store.Put(ctx, name, data)
		if !errors.Is(full, checkpoint.ErrFull) {
			return full
		}
		victim, err := s.backend.snapshotToDrop(ctx, s.owner)
		if err == nil && victim == nil {
			return full
		}
		if err == nil {
			err = s.backend.dropSnapshot(ctx, victim)
		}
		if err != nil {
			return err
		}
	}
}

// snapshotToDrop chooses among the owner's own snapshots, or else those of owners who hold
// more. So nobody can push out the snapshots of a smaller owner. It returns nil if there is none.
func (b *Backend) snapshotToDrop(ctx context.Context, owner string) (victim *ledger.Record, _ error) {
	records, err := b.Ledger.WithSnapshots(ctx, owner, batchSize)
	if err == nil && len(records) == 0 {
		records, err = b.snapshotsOfLarger(ctx, owner)
	}
	for _, r := range records {
		if r.Stored != nil && (victim == nil || cheaperToDrop(r, victim)) {
			victim = r
		}
	}
	return victim, err
}

// cheaperToDrop prefers a running task, which loses no work and takes another, and then the larger snapshot.
func cheaperToDrop(a, b *ledger.Record) bool {
	if runs := a.Token != ""; runs != (b.Token != "") {
		return runs
	}
	return a.Stored.Bytes() > b.Stored.Bytes()
}

func (b *Backend) snapshotsOfLarger(ctx context.Context, owner string) (map[string]*ledger.Record, error) {
	records, err1 := b.Ledger.WithSnapshots(ctx, ledger.Everyone, batchSize)
	own, err2 := b.Ledger.Held(ctx, ledger.ChunksAccount, owner)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	for id, r := range records {
		if held, err := b.Ledger.Held(ctx, ledger.ChunksAccount, r.Owner); err != nil {
			return nil, err
		} else if held <= own {
			delete(records, id)
		}
	}
	return records, nil
}

func (b *Backend) dropSnapshot(ctx context.Context, r *ledger.Record) error {
	dropped, err := b.Ledger.DropSnapshot(ctx, r)
	if errors.Is(err, ErrNotFound) || err == nil && dropped == nil {
		return nil
	} else if err != nil {
		return err
	}
	b.Log.Info("dropped a snapshot to make room in the store", "task", r.ID, "owner", r.Owner)
	return object.Delete(ctx, b.Chunks, dropped.Objects(r.Scope()))
}
