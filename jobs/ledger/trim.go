package ledger

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// trimDelay gathers the trims of many tasks into one synced write. It is shorter
// than any hand-back, so a task's next runner seldom repeats an event.
const trimDelay = 3 * time.Millisecond

// trimmer drops published events from their outboxes, in the background. A trim
// that is lost only repeats events, so it needs no replicas and no second try.
type trimmer struct {
	redis   *redis.Client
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
