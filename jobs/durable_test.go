package jobs_test

import (
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
)

func wantRefusal(t *testing.T, cfg jobs.Config, parts ...string) {
	t.Helper()
	b, err := jobs.Connect(t.Context(), cfg)
	if err == nil {
		t.Fatalf("it started, want %q; closing gave %v", parts, b.Close())
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("no %q in %q", part, err)
		}
	}
}

func TestARedisThatCanLoseWritesIsRefused(t *testing.T) {
	t.Parallel()
	nats := jobstest.StartNATS(t)
	configWith := func(redisArgs ...string) jobs.Config {
		return (&jobstest.Stores{NATS: nats, Redis: jobstest.StartRedis(t, redisArgs...)}).Config(t)
	}

	unsafe := configWith("--appendonly", "no", "--appendfsync", "everysec", "--no-appendfsync-on-rewrite", "yes", "--maxmemory-policy", "allkeys-lru")
	for _, unsafe.RedisDurable = range []bool{false, true} {
		wantRefusal(t, unsafe, "appendonly no", "appendfsync everysec", "no-appendfsync-on-rewrite yes", "maxmemory-policy allkeys-lru")
	}

	hidden := configWith("--rename-command", "CONFIG", "")
	wantRefusal(t, hidden, "hides its appendfsync", "--redis-durable")
	hidden.RedisDurable = true
	jobstest.Connect(t, hidden)
}

func TestWithoutSentinelsAWriteNeedsEveryReplica(t *testing.T) {
	t.Parallel()
	nodes := startReplicated(t, 1)
	primary, replica := nodes[0].Redis, nodes[1]
	cfg := (&jobstest.Stores{NATS: jobstest.StartNATS(t), Redis: primary}).Config(t)
	l := jobstest.Connect(t, cfg).Ledger
	awaitWrite(t, l, 0)

	replica.Stop()
	if err := write(t.Context(), l); err == nil {
		t.Error("a write returned that the replica lacks")
	}
	wantRefusal(t, cfg, "only 0 of 1 replicas", "HDEL rekindle:meta replicas") // a daemon that never saw it
	must(0, jobstest.Client(primary).HDel(t.Context(), "rekindle:meta", "replicas").Err())
	awaitWrite(t, l, 0)
}

func TestASingleRedisIsNeverWaitedFor(t *testing.T) {
	t.Parallel()
	stores := jobstest.Start(t)
	must(jobstest.Connect(t, stores.Config(t)).Ledger.Fleet(t.Context()))
	if calls := must(jobstest.Client(stores.Redis).Info(t.Context(), "commandstats").Result()); strings.Contains(calls, "cmdstat_wait") {
		t.Errorf("Redis has served WAIT:\n%s", calls)
	}
}
