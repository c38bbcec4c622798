package ledger

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/rekindle-vm/rekindle/schemas"
)

// maxBacklog bounds a task's outbox while NATS is away. Beyond it, only changes
// of state make events.
const maxBacklog = 100

// note emits an event that subscribers can do without.
func (tx *txn) note(e schemas.Event) {
	if len(tx.outbox) < maxBacklog {
		tx.emit(e)
	}
}

// AllPublished reports whether the task's outbox was empty when it was read.
func (t *Task) AllPublished() bool { return len(t.outbox) == 0 }

// Publish sends whatever is left in a task's outbox.
func (l *Ledger) Publish(ctx context.Context, id string) error {
	t, err := l.load(ctx, id)
	if err != nil {
		return err
	}
	return l.publish(ctx, t.Task)
}

// publish sends events oldest first, each after the last was stored. So however
// many callers publish one outbox at once, the stream gets its events in order.
func (l *Ledger) publish(ctx context.Context, t *Task) error {
	for ; len(t.outbox) > 0; t.outbox = t.outbox[1:] {
		encoded := t.outbox[0]
		var event schemas.Event
		if err := json.Unmarshal([]byte(encoded), &event); err != nil {
			return fmt.Errorf("read outbox of task %q: %w", t.ID, err)
		}
		if event.Seq > t.published && !l.trims.has(encoded) {
			if err := l.events.PublishEvent(ctx, event); err != nil {
				return err
			}
		}
		l.trims.add(t.ID, encoded)
		t.published = max(t.published, event.Seq)
	}
	return nil
}
