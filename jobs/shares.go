package jobs

import (
	"context"
	"errors"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/natsstore"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/jobs/share"
)

// Nothing may be dropped from the work queue or the chunk store, so they refuse an owner
// who has reached their share. The ledger does the same for itself. For events and output, see evictor.

// objectOverhead is about what a store needs for an object beside its name and its data.
const objectOverhead = 50

func (b *Backend) openShares() {
	held := func(account ledger.Account) func(context.Context, string) (int64, error) {
		return func(ctx context.Context, owner string) (int64, error) { return b.Ledger.Held(ctx, account, owner) }
	}
	b.queueShares = &share.Store{
		Full: queue.ErrFull, Remedy: "try again when some of its tasks have finished, or raise --storage",
		Held:    held(ledger.QueueAccount),
		Measure: b.Queue.MeasureWork,
	}

	remedy := "remove some of its tasks or sandboxes, or raise --storage"
	measure := func(ctx context.Context) (used, size int64, _ error) { return b.Queue.Measure(ctx, natsstore.Stream) }
	if bucket := b.bucket; bucket != nil {
		if bucket.Size() == 0 {
			return
		}
		remedy = "remove some of its tasks or sandboxes, or raise the size in --chunks-url"
		measure = func(context.Context) (used, size int64, _ error) { return 0, bucket.Size(), nil }
	}
	shares := func(expendable bool) *share.Store {
		return &share.Store{
			Full: checkpoint.ErrFull, Remedy: remedy, Held: held(ledger.ChunksAccount), Expendable: expendable,
			Measure: func(ctx context.Context) (used, size int64, _ error) {
				used, size, err1 := measure(ctx)
				// What is charged includes the objects that are on their way.
				charged, err2 := b.Ledger.Held(ctx, ledger.ChunksAccount, ledger.Everyone)
				return max(used, charged), size, errors.Join(err1, err2)
			},
		}
	}
	b.chunkShares, b.snapshotShares = shares(false), shares(true)
	b.Chunks = countedStore{Store: b.Chunks, backend: b}
}

// ChunksFor is the chunk store for writing one owner's objects, within their share.
// Snapshots are dropped to make room for them.
func (b *Backend) ChunksFor(owner string) checkpoint.Store {
	return displacingStore{b.chunksWithin(b.chunkShares, owner), b, owner, anyRecord}
}

// SnapshotsFor is the chunk store for writing one owner's snapshots, within part of their share.
// Those of sleeping sandboxes are dropped to make room, or they would come to fill it.
func (b *Backend) SnapshotsFor(owner string) checkpoint.Store {
	return displacingStore{b.chunksWithin(b.snapshotShares, owner), b, owner, sleeping}
}

func (b *Backend) chunksWithin(shares *share.Store, owner string) checkpoint.Store {
	deferring, _ := b.Chunks.(deferringStore)
	if counted, isCounted := deferring.Store.(countedStore); isCounted {
		counted.shares, counted.owner = shares, owner
		return deferringStore{counted, b.Ledger}
	}
	return b.Chunks
}

// countedStore keeps the ledger's account of a store in step with it. What a crash
// or an outage leaves out of step, the next recount corrects.
type countedStore struct {
	checkpoint.Store
	backend *Backend
	shares  *share.Store
	owner   string
}

func (s countedStore) Put(ctx context.Context, name string, data []byte) error {
	if len(data) > 0 && s.owner != "" { // an owner over their share must still be able to mark a blob as used
		err := s.shares.Check(ctx, s.owner, objectSize(name, data))
		if err == nil {
			err = s.backend.Ledger.Charge(ctx, ledger.ChunksAccount, name, s.owner, objectSize(name, data))
		}
		if err != nil {
			return err
		}
	}
	return s.Store.Put(ctx, name, data)
}

func (s countedStore) Delete(ctx context.Context, name string) error {
	if err := s.Store.Delete(ctx, name); err != nil {
		return err
	}
	return s.backend.Ledger.Charge(ctx, ledger.ChunksAccount, name, "", 0)
}

func objectSize(name string, data []byte) int64 { return int64(len(name) + len(data) + objectOverhead) }

// recount brings the accounts in line with what the stores hold.
func (b *Backend) recount(ctx context.Context) error {
	if err := b.Ledger.Recount(ctx); err != nil || b.chunkShares == nil {
		return err
	}
	// An object that is stored or deleted meanwhile may be miscounted, until the next time.
	gone, err := b.Ledger.Charged(ctx, ledger.ChunksAccount)
	if err != nil {
		return err
	}
	for name, err := range b.Chunks.List(ctx, "") {
		if err == nil && !gone[name] {
			err = b.chargeObject(ctx, name)
		}
		if delete(gone, name); err != nil {
			return err
		}
	}
	for name := range gone {
		if err := b.Ledger.Charge(ctx, ledger.ChunksAccount, name, "", 0); err != nil {
			return err
		}
	}
	return nil
}

// chargeObject charges a stored object to its owner, if it has one.
func (b *Backend) chargeObject(ctx context.Context, name string) error {
	scope, owner, ours := checkpoint.Origin(name)
	if !ours {
		return nil
	}
	if owner == "" {
		holders, err := b.Ledger.Holders(ctx, scope)
		if len(holders) == 0 {
			return err
		}
		for _, r := range holders {
			owner = r.Owner // they have the same
		}
	}
	data, err := b.Chunks.Get(ctx, name)
	if errors.Is(err, checkpoint.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return b.Ledger.Charge(ctx, ledger.ChunksAccount, name, owner, objectSize(name, data))
}
