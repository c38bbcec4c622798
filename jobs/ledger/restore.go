package ledger

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// restoringField is set in the meta hash from the start of a restore to its end.
const restoringField = "restoring"

// Survey is what a Redis holds.
type Survey struct {
	// Identity is zero, and so is Format, if it has never been a ledger.
	Identity Identity
	Format   int
	// Records counts tasks, sandboxes and all other kinds. Runners counts those that are alive.
	Records, Runners int64
	// Silence is how long ago a daemon last sent a heartbeat.
	Silence              time.Duration
	BackingUp, Restoring bool
}

// TakeSurvey looks at a Redis without making it a ledger, as [Open] would.
func TakeSurvey(ctx context.Context, client *redis.Client) (s Survey, _ error) {
	now, err := client.Time(ctx).Result()
	if err != nil {
		return s, fmt.Errorf("redis: %w", err)
	}
	pipe := client.Pipeline()
	meta, backups := pipe.HGetAll(ctx, metaKey), pipe.Exists(ctx, backupKey)
	runners := pipe.ZCount(ctx, runnersAliveKey, strconv.FormatInt(now.UnixMilli(), 10), "+inf")
	var kinds []*redis.IntCmd
	for kind := range kindNames {
		kinds = append(kinds, pipe.ZCard(ctx, Filter{Kind: kind}.indexes()[0]))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return s, fmt.Errorf("redis: %w", err)
	}
	for _, count := range kinds {
		s.Records += count.Val()
	}
	number := func(field string) int64 {
		n, _ := strconv.ParseInt(meta.Val()[field], 10, 64) // 0 if it is absent
		return n
	}
	s.Identity, s.Format = Identity{meta.Val()["id"], number("generation")}, int(number("format"))
	s.Runners, s.Silence = runners.Val(), now.Sub(time.UnixMilli(number("pulse")))
	s.BackingUp, s.Restoring = backups.Val() > 0, number(restoringField) > 0
	return s, nil
}

// CheckWhole returns an error if a restore has begun and not ended.
func (l *Ledger) CheckWhole(ctx context.Context) error {
	values, err := l.redis.HMGet(ctx, metaKey, restoringField).Result()
	if err == nil && values[0] != nil {
		return errors.New("a restore into these stores is under way, or was cut off: let it finish, or run `rekindle restore` again")
	}
	return err
}

// BeginRestore keeps daemons from starting until EndRestore, and deletes all that a backup could hold.
// The ledger keeps its own identity, so it is never taken for the one that was copied.
func (l *Ledger) BeginRestore(ctx context.Context) error {
	if err := l.exec(ctx, func(p pipeline) { p.Do(ctx, "HSET", metaKey, restoringField, 1) }); err != nil {
		return err
	}
	return l.scanKeys(ctx, func(keys []string) error {
		return l.exec(ctx, func(p pipeline) {
			for _, key := range keys {
				p.Do(ctx, "UNLINK", key)
			}
		})
	})
}

// Check returns an error unless a backup could have made the write.
func (w Write) Check() error {
	if words := map[string]int{"HSET": 4, "ZADD": 4, "HDEL": 3, "ZREM": 3, "SET": 3, "DEL": 2}; len(w) < 2 || len(w) != words[w[0]] ||
		!strings.HasPrefix(w[1], "rekindle:") || !copied(w[1]) {
		return fmt.Errorf("%.40q is no part of a ledger", []string(w))
	}
	return nil
}

// Restore makes checked writes, from a backup of some age. Retention does not count that
// time, or an old backup's sleeping sandboxes would expire as soon as they were back.
func (l *Ledger) Restore(ctx context.Context, writes []Write, age time.Duration) error {
	return l.exec(ctx, func(p pipeline) {
		for _, w := range writes {
			args := make([]any, len(w))
			for i, word := range w {
				args[i] = word
			}
			if w[0] == "ZADD" && w[1] == finishedKey {
				ended, _ := strconv.ParseFloat(w[2], 64) // Redis wrote it
				args[2] = int64(ended) + max(age, 0).Milliseconds()
			}
			p.Do(ctx, args...)
		}
	})
}

// EndRestore lets daemons start.
func (l *Ledger) EndRestore(ctx context.Context) error {
	return l.exec(ctx, func(p pipeline) { p.Do(ctx, "HDEL", metaKey, restoringField) })
}
