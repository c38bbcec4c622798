package ledger

import (
	"context"
	"iter"

	"github.com/redis/go-redis/v9"
)

// connection is what the ledger needs of Redis. If it held a [redis.Client] instead, every package
// that can reach a Ledger would take two seconds longer to compile, for that type's 800 methods.
type connection interface {
	commands
	pipeline() pipeline
	scanHash(ctx context.Context, key string) iterator
	scanSortedSet(ctx context.Context, key string) iterator
}

type commands interface {
	redis.Scripter
	Do(ctx context.Context, args ...any) *redis.Cmd
	Exists(ctx context.Context, keys ...string) *redis.IntCmd
	HGet(ctx context.Context, key, field string) *redis.StringCmd
	HMGet(ctx context.Context, key string, fields ...string) *redis.SliceCmd
	InfoMap(ctx context.Context, sections ...string) *redis.InfoCmd
	Time(ctx context.Context) *redis.TimeCmd
	ZCard(ctx context.Context, key string) *redis.IntCmd
	ZRangeArgs(ctx context.Context, z redis.ZRangeArgs) *redis.StringSliceCmd
	ZRangeArgsWithScores(ctx context.Context, z redis.ZRangeArgs) *redis.ZSliceCmd
}

// A pipeline queues its commands until Exec.
type pipeline interface {
	commands
	Exec(context.Context) ([]redis.Cmder, error)
}

// An iterator yields each name, and then its value or score.
type iterator interface {
	Vals(context.Context) iter.Seq[string]
	Err() error
}

// scanPage is about how many items one request of a scan returns.
const scanPage = 1000

type redisConnection struct{ *redis.Client }

func (c redisConnection) pipeline() pipeline { return c.Pipeline() }

func (c redisConnection) scanHash(ctx context.Context, key string) iterator {
	return c.HScan(ctx, key, 0, "", scanPage).Iterator()
}

func (c redisConnection) scanSortedSet(ctx context.Context, key string) iterator {
	return c.ZScan(ctx, key, 0, "", scanPage).Iterator()
}
