package jobs_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

func freePort() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	must(0, listener.Close())
	return port
}

// redisNode is a Redis that others can follow.
type redisNode struct {
	*jobstest.Redis
	t    *testing.T
	port string
}

// startReplicated starts a primary and, after it, its replicas.
func startReplicated(t *testing.T, replicas int) (nodes []redisNode) {
	for i := range 1 + replicas {
		port := freePort()
		if nodes = append(nodes, redisNode{jobstest.StartRedis(t, "--port", port, "--repl-diskless-sync-delay", "0"), t, port}); i > 0 {
			nodes[i].follow(nodes[0])
		}
	}
	return nodes
}

func (n redisNode) awaitInfo(text string) {
	n.t.Helper()
	jobstest.Eventually(n.t, "Redis reports "+text, func() bool {
		return strings.Contains(jobstest.Client(n.Redis).Info(n.t.Context(), "replication").Val(), text)
	})
}

func (n redisNode) follow(primary redisNode) {
	must(jobstest.Client(n.Redis).Do(n.t.Context(), "REPLICAOF", "127.0.0.1", primary.port).Result())
	n.awaitInfo("master_link_status:up")
	primary.awaitInfo("port=" + n.port + ",state=online")
}

func (n redisNode) promote() {
	must(jobstest.Client(n.Redis).Do(n.t.Context(), "REPLICAOF", "NO", "ONE").Result())
}

type sentinelNode struct {
	*redis.SentinelClient
	address string
	pid     int
}

// startSentinels starts three that fail over only when told to, and returns once each knows the others and the replicas.
func startSentinels(t *testing.T, nodes []redisNode) (sentinels []sentinelNode) {
	for range 3 {
		port, config := freePort(), filepath.Join(t.TempDir(), "sentinel.conf")
		text := "bind 127.0.0.1\nport %s\nsentinel monitor ledger 127.0.0.1 %s 2\nsentinel down-after-milliseconds ledger 600000\nsentinel parallel-syncs ledger 2\n"
		must(0, os.WriteFile(config, fmt.Appendf(nil, text, port, nodes[0].port), 0o600))
		cmd := exec.CommandContext(t.Context(), "redis-server", config, "--sentinel")
		must(0, cmd.Start())
		s := sentinelNode{redis.NewSentinelClient(&redis.Options{Addr: "127.0.0.1:" + port}), "127.0.0.1:" + port, cmd.Process.Pid}
		t.Cleanup(func() { _, _ = cmd.Wait(), s.Close() }) // it has been killed
		sentinels = append(sentinels, s)
	}
	for _, s := range sentinels {
		jobstest.Eventually(t, "a Sentinel knows the group", func() bool {
			state := s.Master(t.Context(), "ledger").Val()
			return state["num-other-sentinels"] == "2" && state["num-slaves"] == fmt.Sprint(len(nodes)-1)
		})
	}
	return sentinels
}

func freeze(pid int) (thaw func()) {
	must(0, syscall.Kill(pid, syscall.SIGSTOP))
	return func() { must(0, syscall.Kill(pid, syscall.SIGCONT)) }
}

func write(ctx context.Context, l *ledger.Ledger) error {
	_, err := l.MarkReachable(ctx, 0)
	return err
}

func awaitWrite(t *testing.T, l *ledger.Ledger, missing int) {
	t.Helper()
	jobstest.Eventually(t, fmt.Sprintf("a write returns without %d replicas", missing), func() bool {
		return write(t.Context(), l) == nil && l.MissingReplicas() == missing
	})
}

func TestUnderSentinels(t *testing.T) {
	t.Parallel()
	nodes := startReplicated(t, 2)
	sentinels := startSentinels(t, nodes)
	cfg := (&jobstest.Stores{NATS: jobstest.StartNATS(t), Redis: nodes[0].Redis}).Config(t)
	cfg.RedisURL = "redis://" + sentinels[0].address + "?master_name=other"
	wantRefusal(t, cfg, `no Sentinel names a primary for "other"`)
	cfg.RedisURL = "redis://" + sentinels[0].address + "?master_name=ledger"
	daemons := []*jobs.Backend{jobstest.Connect(t, cfg), jobstest.Connect(t, cfg)}
	l := daemons[0].Ledger

	t.Run("daemons go on together without one replica, and not without both", func(t *testing.T) {
		thaw := freeze(nodes[1].PID())
		var writers sync.WaitGroup
		for i := range 8 {
			writers.Go(func() {
				for range 5 {
					awaitWrite(t, daemons[i%2].Ledger, 1)
				}
			})
		}
		writers.Wait()
		thawOther := freeze(nodes[2].PID())
		if err := write(t.Context(), l); err == nil {
			t.Error("a write returned that only the primary has")
		}
		thaw()
		thawOther()
		awaitWrite(t, l, 0)
	})

	t.Run("a failover is heard though the Sentinel in the URL is frozen", func(t *testing.T) {
		defer freeze(sentinels[0].pid)()
		jobstest.Eventually(t, "a failover begins", func() bool { return sentinels[1].Failover(t.Context(), "ledger").Err() == nil })
		jobstest.Eventually(t, "a replica is promoted", func() bool {
			return must(sentinels[1].GetMasterAddrByName(t.Context(), "ledger").Result())[1] != nodes[0].port
		})
		defer freeze(nodes[0].PID())()
		awaitWrite(t, l, 1)
	})
}

// trustingSentinels always vouch for their primary, as ones would that had missed a failover.
type trustingSentinels struct {
	epoch   int64
	demoted atomic.Bool
}

func (s *trustingSentinels) Configuration() (int64, int)        { return s.epoch, 2 }
func (*trustingSentinels) Confirm(context.Context, int64) error { return nil }

func (s *trustingSentinels) Demote(context.Context, int64) error {
	s.demoted.Store(true)
	return nil
}

func TestTheMarkAloneKeepsOutAPrimaryThatIsBehind(t *testing.T) {
	t.Parallel()
	nodes := startReplicated(t, 2)
	a, b, c := nodes[0], nodes[1], nodes[2]
	stores := jobstest.Start(t)
	marks := jobstest.Connect(t, stores.Config(t)).Queue.Registers("REKINDLE_IDENTITY", "rekindle.identity.mark.")
	var log strings.Builder
	open := func(n redisNode, s *trustingSentinels) (*ledger.Ledger, error) {
		return ledger.Open(t.Context(), jobstest.Client(n.Redis), &ledger.Failover{Sentinels: s, Marks: marks, Log: slog.New(slog.NewTextHandler(&log, nil))}, nil)
	}
	awaitOpen := func(n redisNode, s *trustingSentinels) (l *ledger.Ledger) {
		jobstest.Eventually(t, "the ledger opens", func() bool {
			l, _ = open(n, s) // a replica may be slow to confirm
			return l != nil
		})
		return l
	}
	wantBehind := func(who string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), "lacks acknowledged writes") {
			t.Fatalf("%s: got %v", who, err)
		}
	}
	first := &trustingSentinels{epoch: 1}
	stale := awaitOpen(a, first)
	awaitWrite(t, stale, 0)

	// B takes over with C, and then C returns to A, whose daemon has heard nothing.
	b.promote()
	c.follow(b)
	awaitWrite(t, awaitOpen(b, &trustingSentinels{epoch: 2}), 1)
	c.follow(a)
	jobstest.Eventually(t, "C confirms A's writes", func() bool {
		err := write(t.Context(), stale)
		if err == nil {
			t.Fatal("a deposed primary took a write")
		}
		return strings.Contains(err.Error(), "lacks acknowledged writes")
	})
	if first.demoted.Load() {
		t.Error("a daemon with an old view demoted a primary")
	}

	// C is promoted, with A's data.
	c.promote()
	a.follow(c)
	third := &trustingSentinels{epoch: 3}
	_, err := open(c, third)
	if wantBehind("a promoted replica", err); !third.demoted.Load() {
		t.Error("it was not demoted")
	}

	// Once B has copied it too, no node has more.
	b.follow(c)
	if awaitOpen(c, third); !strings.Contains(log.String(), "has lost acknowledged writes") {
		t.Errorf("the loss is not in the log:\n%s", &log)
	}
}
