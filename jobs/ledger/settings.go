package ledger

import (
	"context"
	"fmt"
	"strconv"
)

// UnsafeSettings names each setting of Redis that could lose what it has acknowledged.
func (l *Ledger) UnsafeSettings(ctx context.Context) []string {
	var warnings []string
	for _, rule := range []struct{ name, want, risk string }{
		{"appendonly", "yes", "a restart of Redis forgets tasks and checkpoints"},
		{"appendfsync", "always", "a power cut forgets the newest checkpoints"},
		{"maxmemory-policy", "noeviction", "a full Redis evicts leases and checkpoints"},
	} {
		values, err := l.redis.ConfigGet(ctx, rule.name).Result()
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("cannot read Redis's %s (%v); make sure that it is %s", rule.name, err, rule.want))
		} else if got := values[rule.name]; got != rule.want {
			warnings = append(warnings, fmt.Sprintf("Redis has %s %s, so %s; set it to %s", rule.name, got, rule.risk, rule.want))
		}
	}
	info := l.redis.InfoMap(ctx, "replication")
	if connected, _ := strconv.Atoi(info.Item("Replication", "connected_slaves")); connected > l.replicas {
		warnings = append(warnings, fmt.Sprintf(
			"Redis has %d replicas but writes wait for %d, so a failover can undo them; set --redis-replicas to the number that can be promoted",
			connected, l.replicas))
	}
	return warnings
}
