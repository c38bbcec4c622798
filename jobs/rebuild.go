package jobs

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
)

// Rebuild admits afresh a task that was lost with the ledger, from its
// message. That message's ticket is then stale.
func (b *Backend) Rebuild(ctx context.Context, w queue.Work) error {
	return b.rebuild(ctx, w, map[string]bool{})
}

func (b *Backend) rebuild(ctx context.Context, w queue.Work, underWay map[string]bool) error {
	underWay[w.Ticket.ID] = true
	defer delete(underWay, w.Ticket.ID)
	s := ledger.Submission{Spec: w.Spec, Traceparent: w.Traceparent, Arrival: w.Arrival, Lineage: w.Lineage}
	s.Lineage.Own = cmp.Or(s.Lineage.Own, w.Ticket.Incarnation)
	for _, id := range w.Spec.Needs() {
		switch ended, err := b.rebuildNeed(ctx, id, underWay); {
		case err != nil:
			return err
		case ended && !slices.Contains(w.Spec.VM().Sources(), id): // had it failed, so would this one have
			s.Met = append(s.Met, id)
		}
	}
	if _, err := b.Ledger.MarkReachable(ctx, 0); err != nil { // which gives a new ledger its format
		return err
	}
	if _, _, err := b.record(ctx, s, queue.Turn{}); !errors.Is(err, ErrConflict) { // or a new task has taken its id
		return err
	}
	return nil
}

// rebuildNeed reports whether a task had ended before the ledger was lost.
func (b *Backend) rebuildNeed(ctx context.Context, id string, underWay map[string]bool) (ended bool, _ error) {
	if underWay[id] { // a cycle, which an id can close only by being used again
		return true, nil
	}
	w, err := b.Queue.Find(ctx, id)
	if err != nil {
		return false, err
	}
	if _, err := b.Ledger.Peek(ctx, id); !errors.Is(err, ErrNotFound) {
		return false, err
	} else if w == nil {
		return true, nil
	}
	return false, b.rebuild(ctx, *w, underWay)
}

// checkHeld looks at a few held messages, and goes on for as long as it finds that their tasks have ended or were lost.
func (r *reconciler) checkHeld(ctx context.Context) error {
	for sound := 0; sound < spotChecks; {
		w, seq, err := r.Queue.NextHeld(ctx, r.heldCursor)
		if r.heldCursor = seq; seq == 0 || err != nil {
			return err
		}
		switch err = r.Ledger.CheckTicket(ctx, w.Ticket); {
		case err == nil:
			sound++
			continue
		case errors.Is(err, ledger.ErrLedgerLost):
			r.Log.Warn("Redis has lost this task; it will run again from the start", "task", w.Ticket.ID)
			err = r.Rebuild(ctx, w)
		case errors.Is(err, ledger.ErrStaleTicket):
			err = nil
		}
		if err == nil {
			err = r.Queue.Release(ctx, w.Ticket)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
