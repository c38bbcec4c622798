package ledger

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Wait is one call in which a task's program waits.
type Wait struct {
	schemas.Wait
	// Taken is how many signals of that name the program has had.
	Taken int `json:"taken,omitempty"`
}

// DescribeWaits is the message of a task that has some.
func DescribeWaits(waits []Wait) string {
	const shown = 3
	var parts []string
	for _, w := range waits[:min(len(waits), shown)] {
		parts = append(parts, w.String())
	}
	return "waiting " + strings.Join(parts, ", and ")
}

// SetWaits says in the status what the program waits for while it keeps its VM, if anything.
func (c *Claim) SetWaits(ctx context.Context, waits []Wait, message string) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.Waits, tx.Message = waits, message
		return nil
	})
	return err
}

// holdingIndex has the tasks of a queue that keep their VMs while they wait for children.
func holdingIndex(queue string) string { return "rekindle:index:holding:" + queue }

func (r *Record) waitsForChildren() bool {
	return slices.ContainsFunc(r.Waits, func(w Wait) bool { return len(w.Tasks) > 0 })
}

// Holding counts the tasks of a queue that keep their VMs while they wait for children.
func (l *Ledger) Holding(ctx context.Context, queue string) (int, error) {
	n, err := l.redis.ZCard(ctx, holdingIndex(queue)).Result()
	return int(n), err
}

// MaySuspend says why no task may give up its VM to wait, if none may.
func (l *Ledger) MaySuspend(ctx context.Context) error {
	return l.requireUpgrade(ctx, "waits without a VM")
}

func (tx *txn) suspend(waits []Wait) {
	tx.State, tx.Stage, tx.Waits, tx.Message = schemas.StateWaiting, Suspended, waits, DescribeWaits(waits)
	tx.emit(schemas.Event{Type: schemas.EventWaiting, Outcome: schemas.OutcomeSuspended, Message: tx.Message})
	tx.poke(tx.ID) // one may be over already
}

// resume queues a suspended task if one of its waits is over.
func (l *Ledger) resume(ctx context.Context, tx *txn) error {
	waits, changed := slices.Clone(tx.Waits), false
	for i, w := range waits {
		left, over, err := l.Remaining(ctx, &tx.Record, w, tx.Now)
		if err != nil {
			return err
		} else if over {
			tx.State, tx.Message, tx.Waits = schemas.StateQueued, "", nil
			tx.pass()
			return nil
		}
		waits[i], changed = left, changed || len(left.Tasks) != len(w.Tasks)
	}
	if tx.Waits = waits; !changed {
		return errUnchanged
	}
	tx.Message = DescribeWaits(waits)
	return nil
}

// Remaining returns what is left of one of a task's waits.
func (l *Ledger) Remaining(ctx context.Context, r *Record, w Wait, now time.Time) (_ Wait, over bool, _ error) {
	if !w.Until.IsZero() && !w.Until.After(now) || w.Signal != "" && r.Signals[w.Signal] > w.Taken {
		return w, true, nil
	}
	left, err := l.unfinished(ctx, w.Tasks, false, func(string, *Record) {})
	if err != nil {
		return w, false, err
	}
	over, w.Tasks = len(w.Tasks) > 0 && len(left) == 0, left
	return w, over, nil
}
