package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// maxBacklog bounds a task's outbox while NATS is down. Beyond it, only changes
// of state make events.
const maxBacklog = 100

// emitOptional emits an event that subscribers can do without, unless the outbox is long.
func (tx *txn) emitOptional(event schemas.Event) {
	if len(tx.outbox) < maxBacklog {
		tx.emit(event)
	}
}

// AllPublished reports whether the task's outbox was empty when it was read.
func (e *Entry) AllPublished() bool { return len(e.outbox) == 0 }

// Publish sends whatever is left in a task's outbox.
func (l *Ledger) Publish(ctx context.Context, id string) error {
	e, err := l.load(ctx, id)
	if err != nil {
		return err
	}
	return l.publish(ctx, e.Entry)
}

// publish sends events oldest first, each after the last was stored. So however
// many callers publish one outbox at once, the stream gets its events in order.
func (l *Ledger) publish(ctx context.Context, e *Entry) error {
	for ; len(e.outbox) > 0; e.outbox = e.outbox[1:] {
		encoded := e.outbox[0]
		var event schemas.Event
		if err := json.Unmarshal([]byte(encoded), &event); err != nil {
			return fmt.Errorf("read outbox of task %q: %w", e.ID, err)
		}
		if event.Seq > e.published && !l.trims.has(encoded) {
			if err := l.events.PublishEvent(ctx, event); err != nil {
				return err
			}
		}
		l.trims.add(e.ID, encoded)
		e.published = max(e.published, event.Seq)
	}
	return nil
}

// trimDelay gathers the trims of many tasks into one synced write. It is shorter
// than any redelivery delay, so a task's next runner seldom repeats an event.
const trimDelay = 3 * time.Millisecond

// trimmer drops published events from their outboxes, in the background. A trim
// that is lost only repeats events, so it needs no replicas and no second try.
type trimmer struct {
	redis   commands
	working sync.Mutex // held through one batch

	mu sync.Mutex
	// published maps each event that has yet to be dropped to its task.
	published map[string]string
	scheduled bool
}

func (t *trimmer) add(id, event string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.published[event] = id; !t.scheduled {
		t.scheduled = true
		time.AfterFunc(trimDelay, t.flush)
	}
}

func (t *trimmer) has(event string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.published[event] != ""
}

func (t *trimmer) flush() {
	t.working.Lock()
	defer t.working.Unlock()
	keys, args := []string{unpublishedKey}, []any{}
	t.mu.Lock()
	t.scheduled = false
	for event, id := range t.published {
		keys, args = append(keys, outboxKey(id)), append(args, id, event)
	}
	t.mu.Unlock()
	if len(args) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = trimScript.Run(ctx, t.redis, keys, args...)

	t.mu.Lock()
	defer t.mu.Unlock()
	for i := 1; i < len(args); i += 2 {
		delete(t.published, args[i].(string))
	}
}
