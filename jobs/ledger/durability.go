package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// durableSettings are those without which Redis can lose a write that it has acknowledged.
var durableSettings = []struct{ name, want, risk string }{
	{"appendonly", "yes", "a restart of Redis forgets tasks and checkpoints"},
	{"appendfsync", "always", "a power cut forgets the newest checkpoints"},
	{"no-appendfsync-on-rewrite", "no", "a power cut forgets what was written while its log was compacted"},
	{"maxmemory-policy", "noeviction", "a full Redis evicts leases and checkpoints"},
}

// CheckDurable returns an error that names each setting through which Redis could
// lose an acknowledged write.
//
// With vouched, the operator has confirmed what cannot be seen from here: the settings that Redis
// hides and, if it hides its replicas too, that none is ever promoted.
func CheckDurable(ctx context.Context, client *redis.Client, vouched bool) (unsafe error) {
	for _, s := range durableSettings {
		values, err := client.ConfigGet(ctx, s.name).Result()
		if err != nil && !refused(err) {
			return fmt.Errorf("read Redis's %s: %w", s.name, err)
		}
		switch got, shown := values[s.name]; {
		case shown && got != s.want:
			unsafe = errors.Join(unsafe, fmt.Errorf("this Redis has %s %s, so %s: set it to %s", s.name, got, s.risk, s.want))
		case !shown && !vouched:
			unsafe = errors.Join(unsafe, fmt.Errorf("this Redis hides its %s: make sure that it is %s, and say so with --redis-durable", s.name, s.want))
		}
	}
	switch err := client.Info(ctx, "replication").Err(); {
	case err != nil && !refused(err):
		return fmt.Errorf("count Redis's replicas: %w", err)
	case err != nil && !vouched:
		unsafe = errors.Join(unsafe, errors.New("this Redis hides its replicas: allow INFO, or make sure that none is ever promoted and say so with --redis-durable"))
	}
	return unsafe
}

// refused reports whether Redis hides or forbids a command, as opposed to being unavailable.
func refused(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return answered && !redis.IsLoadingError(err)
}
