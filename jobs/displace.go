package jobs

import (
	"context"
	"errors"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// displacingStore drops snapshots when an owner's object finds no room.
type displacingStore struct {
	checkpoint.Store
	backend *Backend
	owner   string
	// yields says whose snapshots may be dropped.
	yields func(*ledger.Record) bool
}

func anyRecord(*ledger.Record) bool { return true }

func sleeping(r *ledger.Record) bool { return r.State == ledger.Sleeping && !r.Sandbox.Kept }

func (s displacingStore) Put(ctx context.Context, name string, data []byte) error {
	if err := s.Store.Put(ctx, name, data); !errors.Is(err, checkpoint.ErrFull) {
		return err
	}
	// Several objects meet the limit together, and one snapshot may make room for all.
	s.backend.displacing.Lock()
	defer s.backend.displacing.Unlock()
	for {
		// During a backup, what has been deleted or dropped makes room a moment later.
		if err := s.backend.awaitDeletions(ctx); err != nil {
			return err
		}
		full := s.Store.Put(ctx, name, data)
		if !errors.Is(full, checkpoint.ErrFull) {
			return full
		}
		victim, err := s.snapshotToDrop(ctx)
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
func (s displacingStore) snapshotToDrop(ctx context.Context) (*ledger.Record, error) {
	records, err := s.backend.Ledger.WithSnapshots(ctx, s.owner, batchSize)
	if victim := s.cheapest(records); victim != nil || err != nil {
		return victim, err
	}
	records, err = s.backend.snapshotsOfLarger(ctx, s.owner)
	return s.cheapest(records), err
}

func (s displacingStore) cheapest(records map[string]*ledger.Record) (victim *ledger.Record) {
	for _, r := range records {
		if r.Stored != nil && s.yields(r) && (victim == nil || cheaperToDrop(r, victim)) {
			victim = r
		}
	}
	return victim
}

// cheaperToDrop prefers what runs, which loses no work and takes another snapshot. Then comes the
// sandbox that has slept longest, which keeps its files, and last the waiting task that has the largest.
func cheaperToDrop(a, b *ledger.Record) bool {
	if runs := a.Token != ""; runs != (b.Token != "") {
		return runs
	}
	if sleeping(a) || sleeping(b) {
		return sleeping(a) && (!sleeping(b) || a.EndedAt.Before(b.EndedAt))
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
	if r.Sandbox != nil { // which may share it with forks
		return b.sweepScope(ctx, r.Scope(), confirmed)
	}
	return object.Delete(ctx, b.Chunks, dropped.Objects(r.Scope()))
}
