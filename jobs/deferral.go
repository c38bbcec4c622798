package jobs

import (
	"context"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

const (
	deleteDeferredEvery = 5 * time.Second
	// releaseEvery is how often a backup deletes what has been deferred for it.
	releaseEvery = 200 * time.Millisecond
)

// deferringStore puts off the deletion of checkpoints and snapshots while a backup is under way. Their
// names are never used again, so nobody can tell. Uploads are kept by [ledger.Ledger.UsesBlob] instead.
type deferringStore struct {
	checkpoint.Store
	ledger *ledger.Ledger
}

func (s deferringStore) Delete(ctx context.Context, name string) error {
	if _, uploader, ours := checkpoint.Origin(name); ours && uploader == "" {
		if deferred, err := s.ledger.DeferDeletion(ctx, name); deferred || err != nil {
			return err
		}
	}
	return s.Store.Delete(ctx, name)
}

// deleteNow deletes objects whose deletion was put off.
func (b *Backend) deleteNow(ctx context.Context, names []string) error {
	if len(names) == 0 {
		return nil
	}
	if err := object.Delete(ctx, b.undeferred, names); err != nil {
		return err
	}
	return b.Ledger.ForgetDeferred(ctx, names)
}

// deleteDeferred deletes what a backup has left when it ended or died.
func (b *Backend) deleteDeferred(ctx context.Context) error {
	for {
		names, backingUp, err := b.Ledger.Deferred(ctx, batchSize)
		if err != nil || backingUp || len(names) == 0 {
			return err
		}
		if err := b.deleteNow(ctx, names); err != nil {
			return err
		}
	}
}

// awaitDeletions returns once all that has been deferred so far is gone.
func (b *Backend) awaitDeletions(ctx context.Context) error {
	last, err := b.Ledger.LastDeferred(ctx)
	for pending := last != ""; pending && err == nil; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(releaseEvery):
		}
		if err = b.deleteDeferred(ctx); err == nil {
			pending, err = b.Ledger.IsDeferred(ctx, last)
		}
	}
	return err
}
