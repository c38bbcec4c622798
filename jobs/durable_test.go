package jobs_test

import (
	"net"
	"strings"
	"testing"
	"time"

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

func TestAReplicaThatWritesDoNotWaitForIsRefused(t *testing.T) {
	t.Parallel()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	must(0, listener.Close())
	stores := &jobstest.Stores{NATS: jobstest.StartNATS(t), Redis: jobstest.StartRedis(t, "--port", port, "--repl-diskless-sync-delay", "0")}
	jobstest.StartRedis(t, "--replicaof", "127.0.0.1", port)
	jobstest.Eventually(t, "the replica has joined", func() bool { return stores.Redis.Client.Wait(t.Context(), 1, 100*time.Millisecond).Val() == 1 })

	cfg := stores.Config(t)
	wantRefusal(t, cfg, "has 1 replicas and writes wait for 0", "--redis-replicas 1")
	cfg.RedisDurable = true
	jobstest.Connect(t, cfg)
}
