package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Census is the ledger in figures.
type Census struct {
	Tasks, Sandboxes map[schemas.State]int64
	// Queues has those on which a task waits.
	Queues map[string]Backlog
	// UsedBytes and MaxBytes are Redis's memory. A zero MaxBytes is no limit.
	UsedBytes, MaxBytes int64
}

// Backlog is the tasks that wait on one queue.
type Backlog struct {
	Tasks int64
	// Longest is the most that any of them has [Entry.Waited].
	Longest time.Duration
}

// mostQueues bounds a census, since users may name any queue.
const mostQueues = 1000

// Census counts what the ledger holds, at a cost that does not grow with the tasks.
func (l *Ledger) Census(ctx context.Context) (c Census, err error) {
	c.Tasks, err = l.count(ctx, false, schemas.StateQueued, schemas.StateRunning, schemas.StateRetrying,
		schemas.StateSucceeded, schemas.StateFailed, schemas.StateCancelled)
	if err == nil {
		c.Sandboxes, err = l.count(ctx, true, schemas.StateRunning, Sleeping, Lost)
	}
	if err == nil {
		c.Queues, err = l.backlogs(ctx)
	}
	if err != nil {
		return Census{}, fmt.Errorf("count tasks: %w", err)
	}
	memory, err := l.memory(ctx)
	c.UsedBytes, c.MaxBytes = memory.used, memory.limit
	return c, err
}

func (l *Ledger) count(ctx context.Context, sandboxes bool, states ...schemas.State) (map[schemas.State]int64, error) {
	sizes := map[schemas.State]*redis.IntCmd{}
	err := l.exec(ctx, func(p redis.Pipeliner) {
		for _, state := range states {
			sizes[state] = p.ZCard(ctx, Filter{Sandboxes: sandboxes, State: state}.indexes()[1])
		}
	})
	counts := map[schemas.State]int64{}
	for state, size := range sizes {
		counts[state] = size.Val()
	}
	return counts, err
}

func (l *Ledger) backlogs(ctx context.Context) (map[string]Backlog, error) {
	reply, err := l.run(ctx, backlogScript, []string{waitingKey}, mostQueues)
	if err != nil {
		return nil, err
	}
	queues := map[string]Backlog{}
	for _, row := range reply.Val().([]any) {
		row := row.([]any)
		queues[row[0].(string)] = Backlog{Tasks: row[1].(int64), Longest: time.Duration(row[2].(int64)) * time.Millisecond}
	}
	return queues, nil
}

// place is a record's member of waitingKey, or empty if it does not wait.
func (r *Record) place() string {
	if r.State != schemas.StateQueued && r.State != schemas.StateRetrying {
		return ""
	}
	return fmt.Sprintf("%s %015d %s", r.Queue, r.ready().UnixMilli(), r.ID)
}

// line keeps waitingKey in step with a change.
func (tx *txn) line() {
	before, after := tx.before.place(), tx.place()
	if before != after && before != "" {
		tx.do("ZREM", waitingKey, before)
	}
	if before != after && after != "" {
		tx.do("ZADD", waitingKey, 0, after)
	}
}
