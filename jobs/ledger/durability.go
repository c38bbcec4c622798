package ledger

import (
	"context"
	"errors"
	"fmt"
	"strconv"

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
// lose an acknowledged write, when writes wait for the given number of replicas.
//
// With vouched, the operator has confirmed what cannot be seen from here: settings that Redis
// hides, and that its further replicas are never promoted.
func CheckDurable(ctx context.Context, client *redis.Client, replicas int, vouched bool) (unsafe error) {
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
	info := client.InfoMap(ctx, "replication")
	switch connected, _ := strconv.Atoi(info.Item("Replication", "connected_slaves")); {
	case info.Err() != nil && !refused(info.Err()):
		return fmt.Errorf("count Redis's replicas: %w", info.Err())
	case vouched:
	case info.Err() != nil:
		unsafe = errors.Join(unsafe, errors.New("this Redis hides its replicas: make sure that --redis-replicas counts them, and say so with --redis-durable"))
	case connected > replicas:
		unsafe = errors.Join(unsafe, fmt.Errorf("this Redis has %d replicas and writes wait for %d, so a failover can undo them: "+
			"set --redis-replicas %[1]d, or say with --redis-durable that the others are never promoted", connected, replicas))
	}
	return unsafe
}

// refused reports whether Redis hides or forbids a command, as opposed to being unavailable.
func refused(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return answered && !redis.IsLoadingError(err)
}
