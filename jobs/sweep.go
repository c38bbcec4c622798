package jobs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

const sweepEvery = 5 * time.Minute

// sweeper deletes stored data that no task refers to: what crashes, cut-off
// uploads and rejected submissions leave behind.
type sweeper struct {
	*Backend
	retention time.Duration
	// grace is how long an upload or a rejection waits for a task to claim it.
	grace   time.Duration
	forget  []string
	skipped int64
	// swept remembers the scopes found clean, to spare reading their manifests again.
	swept map[checkpoint.Scope]scopeVersion
}

// scopeVersion changes whenever a scope could have gained garbage.
type scopeVersion struct {
	objects, holders int
	events           int64
}

func (s *sweeper) sweep(ctx context.Context) error {
	if err := s.checkIdentity(ctx, s.forget); err != nil || len(s.OtherLedgers()) > 0 {
		return err
	}
	return errors.Join(s.renewMarkers(ctx, s.marked...), s.chunks(ctx), s.spaceOut(ctx, &s.skipped, s.histories), s.Queue.EraseRejections(ctx, s.retention),
		checkpoint.SweepBlobs(ctx, s.Chunks, s.grace, s.usesBlob))
}

func (s *sweeper) usesBlob(ctx context.Context, owner, digest string) (bool, error) {
	used, err := s.Ledger.UsesBlob(ctx, owner, digest)
	if err != nil || used {
		return used, err
	}
	return false, s.confirmOwnership(ctx)
}

func (s *sweeper) chunks(ctx context.Context) error {
	scopes, err := checkpoint.Scopes(ctx, s.Chunks)
	if err != nil {
		return err
	}
	var failed error
	swept := make(map[checkpoint.Scope]scopeVersion, len(scopes))
	for scope, objects := range scopes {
		holders, err := s.Ledger.Holders(ctx, scope)
		if err != nil {
			return err
		}
		version := scopeVersion{objects: objects, holders: len(holders)}
		for _, r := range holders {
			version.events += r.Events
		}
		if version.events == 0 || s.swept[scope] != version {
			if err := s.sweepScope(ctx, scope, s.confirmOwnership); err != nil {
				failed = err // one damaged task must not stop the sweep of the others
				continue
			}
		}
		swept[scope] = version
	}
	s.swept = swept
	return failed
}

// SweepChunks deletes the objects that a record has let go of, by a change that the caller has just made.
// It leaves a large family to the sweeper, or removing them all would take time as the square of their number.
func (b *Backend) SweepChunks(ctx context.Context, r *ledger.Record) (errs error) {
	const largeFamily = 32
	for _, scope := range slices.Concat([]checkpoint.Scope{r.Scope()}, r.Lenders) {
		size, err := b.Ledger.FamilySize(ctx, scope)
		if err != nil { // Redis would keep each of the rest waiting too
			return errors.Join(errs, err)
		}
		if size <= largeFamily {
			errs = errors.Join(errs, b.sweepScope(ctx, scope, confirmed))
		}
	}
	return errs
}

func confirmed(context.Context) error { return nil }

// sweepScope deletes those of a scope's objects that no holder's checkpoint,
// snapshot, final files or running attempt can need, unless confirm fails.
// A borrower can need any of them until it has ended or is asleep.
func (b *Backend) sweepScope(ctx context.Context, scope checkpoint.Scope, confirm func(context.Context) error) error {
	err := checkpoint.Sweep(ctx, b.Chunks, scope, func(ctx context.Context) (map[string]checkpoint.Live, error) {
		holders, err := b.Ledger.Holders(ctx, scope)
		if err != nil {
			return nil, err
		}
		needs := map[string]checkpoint.Live{}
		for _, r := range holders {
			live := checkpoint.Live{Token: r.WriterToken(), Checkpoints: []checkpoint.Ref{r.Files, r.FinalFiles}}
			if r.Stored != nil {
				live.Objects = r.Stored.Objects(r.Scope())
			}
			switch {
			case r.Scope() == scope:
				needs[r.Incarnation] = live
			case r.Inactive():
				needs[fmt.Sprint(r.Incarnation, r.Round)] = live // in its next round it may borrow more
			default:
				return nil, errOnLoan
			}
		}
		return needs, confirm(ctx)
	})
	if errors.Is(err, errOnLoan) {
		return nil
	}
	return err
}

var errOnLoan = errors.New("its files are on loan")

// histories erases the events and output of ids that no task has.
func (s *sweeper) histories(ctx context.Context) error {
	ids, err := s.Queue.Histories(ctx)
	if err != nil {
		return err
	}
	for page := range slices.Chunk(slices.Collect(maps.Keys(ids)), batchSize) {
		records, err := s.Ledger.Records(ctx, page...)
		if err == nil {
			err = s.confirmOwnership(ctx)
		}
		err = forEach(page, err, func(id string) error {
			if records[id] != nil {
				return nil
			}
			// A task admitted since the look-up has a history younger than the grace.
			history, err := s.Queue.History(ctx, id)
			if err != nil || time.Since(history.Newest) < s.grace {
				return err
			}
			return s.Queue.Erase(ctx, history)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
