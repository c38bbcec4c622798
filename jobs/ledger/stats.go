package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Stats counts what the ledger holds.
type Stats struct {
	Tasks, Sandboxes map[schemas.State]int64
	// Queues lists only those on which a task waits.
	Queues map[string]Backlog
	// UsedBytes and MaxBytes are Redis's memory. A zero MaxBytes is no limit.
	UsedBytes, MaxBytes int64
}

// Backlog is the tasks that wait on one queue.
type Backlog struct {
	Tasks int64
	// Longest is the longest wait among them. See [Entry.Waited].
	Longest time.Duration
}

// maxQueues bounds [Stats.Queues], since users may name any queue.
const maxQueues = 1000

// Stats reads the counts, at a cost that does not grow with the number of tasks.
func (l *Ledger) Stats(ctx context.Context) (s Stats, err error) {
	s.Tasks, err = l.count(ctx, Tasks, schemas.StateQueued, schemas.StateRunning, schemas.StateRetrying, schemas.StateWaiting,
		schemas.StateSucceeded, schemas.StateFailed, schemas.StateCancelled)
	if err == nil {
		s.Sandboxes, err = l.count(ctx, Sandboxes, schemas.StateRunning, Sleeping, Lost)
	}
	if err == nil {
		s.Queues, err = l.backlogs(ctx)
	}
	if err != nil {
		return Stats{}, fmt.Errorf("count tasks: %w", err)
	}
	memory, err := l.memory(ctx)
	s.UsedBytes, s.MaxBytes = memory.used, memory.limit
	return s, err
}

func (l *Ledger) count(ctx context.Context, kind Kind, states ...schemas.State) (map[schemas.State]int64, error) {
	sizes := map[schemas.State]*redis.IntCmd{}
	err := l.exec(ctx, func(p pipeline) {
		for _, state := range states {
			sizes[state] = p.ZCard(ctx, Filter{Kind: kind, State: state}.indexes()[1])
		}
	})
	counts := map[schemas.State]int64{}
	for state, size := range sizes {
		counts[state] = size.Val()
	}
	return counts, err
}

func (l *Ledger) backlogs(ctx context.Context) (map[string]Backlog, error) {
	reply, err := l.run(ctx, backlogScript, []string{waitingKey}, maxQueues)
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

// waitingMember is a record's member of waitingKey, or empty if it does not wait for a runner.
func (r *Record) waitingMember() string {
	if r.State != schemas.StateQueued && r.State != schemas.StateRetrying || r.Stage.gated() {
		return ""
	}
	return fmt.Sprintf("%s %015d %s", r.Queue, r.ready().UnixMilli(), r.ID)
}

// updateWaiting keeps waitingKey in step with a change.
func (tx *txn) updateWaiting() {
	before, after := tx.before.waitingMember(), tx.waitingMember()
	if before != after && before != "" {
		tx.do("ZREM", waitingKey, before)
	}
	if before != after && after != "" {
		tx.do("ZADD", waitingKey, 0, after)
	}
}
