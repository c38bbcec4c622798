package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// deferredKey scores each object whose deletion a backup has put off by when that was.
const deferredKey = backupKey + ":deferred"

var deferScript = script("defer", "allow-oom")

// DeferDeletion reports whether a backup is under way, and if so records that an object is to be
// deleted later. If none is, none can come to need the object: the ledger has let go of it already.
func (l *Ledger) DeferDeletion(ctx context.Context, name string) (bool, error) {
	reply, err := l.run(ctx, deferScript, nil, name)
	if err != nil {
		return false, fmt.Errorf("delete object %s: %w", name, err)
	}
	return reply.Val() == int64(1), nil
}

// Deferred returns the first n objects whose deletion was put off, and whether a backup is under way.
// As with DeferDeletion, one that begins later does not need them.
func (l *Ledger) Deferred(ctx context.Context, n int64) (names []string, backingUp bool, _ error) {
	var list *redis.StringSliceCmd
	var backups *redis.IntCmd
	err := l.exec(ctx, func(p pipeline) {
		list = p.ZRangeArgs(ctx, redis.ZRangeArgs{Key: deferredKey, Start: 0, Stop: n - 1})
		backups = p.Exists(ctx, backupKey)
	})
	return list.Val(), backups.Val() > 0, err
}

// ForgetDeferred records that some of those objects are gone.
func (l *Ledger) ForgetDeferred(ctx context.Context, names []string) error {
	return l.exec(ctx, func(p pipeline) {
		for _, name := range names {
			p.Do(ctx, "ZREM", deferredKey, name)
		}
	})
}

// LastDeferred returns the object whose deletion was put off last, or "" if none is left.
func (l *Ledger) LastDeferred(ctx context.Context) (string, error) {
	names, err := l.redis.ZRangeArgs(ctx, redis.ZRangeArgs{Key: deferredKey, Start: -1, Stop: -1}).Result()
	if len(names) == 0 {
		return "", err
	}
	return names[0], err
}

// IsDeferred reports whether an object's deletion has been put off, and has yet to happen.
func (l *Ledger) IsDeferred(ctx context.Context, name string) (bool, error) {
	err := l.redis.Do(ctx, "ZSCORE", deferredKey, name).Err()
	if errors.Is(err, redis.Nil) {
		return false, nil
	}
	return err == nil, err
}
