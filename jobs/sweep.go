package jobs

import (
	"context"
	"errors"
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
	grace time.Duration
	// swept remembers the scopes found clean, to spare reading their manifests again.
	swept map[checkpoint.Scope]scopeMark
}

// scopeMark changes whenever a scope could have gained garbage.
type scopeMark struct {
	objects int
	events  int64
}

func (s *sweeper) sweep(ctx context.Context) error {
	return errors.Join(s.chunks(ctx), s.histories(ctx), s.Queue.EraseRejections(ctx, s.retention),
		checkpoint.SweepBlobs(ctx, s.Chunks, s.grace, s.Ledger.UsesBlob))
}

func (s *sweeper) chunks(ctx context.Context) error {
	scopes, err := checkpoint.Scopes(ctx, s.Chunks)
	if err != nil {
		return err
	}
	var failed error
	swept := make(map[checkpoint.Scope]scopeMark, len(scopes))
	for scope, objects := range scopes {
		records, err := s.Ledger.Records(ctx, ledger.IDOf(scope))
		if err != nil {
			return err
		}
		mark := scopeMark{objects: objects}
		if r := records[ledger.IDOf(scope)]; r != nil && r.Scope() == scope {
			mark.events = r.Events
		}
		if mark.events == 0 || s.swept[scope] != mark {
			if err := s.SweepChunks(ctx, scope); err != nil {
				failed = err // one damaged task must not shield the rest
				continue
			}
		}
		swept[scope] = mark
	}
	s.swept = swept
	return failed
}

// SweepChunks deletes those of a task's objects that neither its checkpoint, its
// final files nor its running attempt can need.
func (b *Backend) SweepChunks(ctx context.Context, scope checkpoint.Scope) error {
	return checkpoint.Sweep(ctx, b.Chunks, scope, func(ctx context.Context) (string, []checkpoint.Ref, error) {
		records, err := b.Ledger.Records(ctx, ledger.IDOf(scope))
		r := records[ledger.IDOf(scope)]
		if err != nil || r == nil || r.Scope() != scope {
			return "", nil, err
		}
		refs := slices.DeleteFunc([]checkpoint.Ref{r.Files, r.FinalFiles}, func(ref checkpoint.Ref) bool { return ref == "" })
		return r.Token, refs, nil
	})
}

// histories erases the events and output of ids that no task has.
func (s *sweeper) histories(ctx context.Context) error {
	ids, err := s.Queue.Histories(ctx)
	if err != nil {
		return err
	}
	for page := range slices.Chunk(slices.Collect(maps.Keys(ids)), batch) {
		records, err := s.Ledger.Records(ctx, page...)
		err = each(page, err, func(id string) error {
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
