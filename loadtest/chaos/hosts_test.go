package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

// startedAsInTheGuide is a fleet of three whole hosts, with the timeouts of docs/fleet.md.
func startedAsInTheGuide(t *testing.T) (context.Context, *run) {
	if os.Getenv("REKINDLE_TEST_LARGE") == "" {
		t.Skip("it waits for minutes: run `make test-host-loss`")
	}
	ctx, cfg := config(t)
	cfg.AsInTheGuide = true
	r, err := start(ctx, cfg, filepath.Join(cfg.Programs, "chaos-runner"))
	must(t, err)
	t.Cleanup(func() { must(t, r.close()) })
	return ctx, r
}

// The times are logged and not required, since a busy machine stretches them.
func TestThreeHostsLoseAnyOne(t *testing.T) {
	losses := map[string]func(context.Context, *testing.T, *run, fleet.Host) (restore func()){
		"kill": func(ctx context.Context, t *testing.T, _ *run, h fleet.Host) func() {
			h.Kill()
			return func() { must(t, h.Start(ctx)) }
		},
		"freeze": func(_ context.Context, _ *testing.T, _ *run, h fleet.Host) func() {
			h.Freeze()
			return h.Thaw
		},
		"partition": func(_ context.Context, _ *testing.T, r *run, h fleet.Host) func() { return cutOff(r, h) },
	}
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			ctx, r := startedAsInTheGuide(t)
			// The second loss needs the host of the first, which must therefore have rejoined.
			for _, role := range []string{"a replica", "the primary"} {
				victim, err := r.fleet.Primary(ctx)
				must(t, err)
				if role == "a replica" {
					victim = replicasOf(r, victim)[0]
				}
				host := r.fleet.HostOf(victim)
				stranded := runOn(ctx, t, r, host[len(host)-1])
				lost := time.Now()
				restore := lose(ctx, t, r, host)
				started := awaitNewWork(ctx, t, r, host)
				r.users.wait()
				status, err := r.api.Status(ctx, stranded.ID)
				must(t, err)
				if len(status.Attempts) < 2 {
					t.Fatalf("the lost host's task has the attempts %+v", status.Attempts)
				}
				t.Logf("the host of %s: a new task ran after %.1f s, and the host's own went on after %.1f s",
					role, started.Sub(lost).Seconds(), status.Attempts[1].StartedAt.Sub(lost).Seconds())

				restore()
				must(t, r.fleet.AwaitStores(ctx))
				awaitSentinelsTrustTheirClocks(ctx, t, r)
			}
			must(t, r.inspect(ctx))
			for _, v := range Check(r.history) {
				t.Error(v)
			}
		})
	}
}

// runOn launches tasks that checkpoint all the time, until one is on the given runner.
func runOn(ctx context.Context, t *testing.T, r *run, runner *fleet.Node) *TaskHistory {
	for {
		a := r.open(Scenario{Plan: worker.Plan{Steps: 40, CheckpointEvery: 1, Pause: 250 * time.Millisecond}})
		r.users.launch(a)
		if awaitAttempt(ctx, t, r, a.ID, 0).Runner == runner.Name {
			return a
		}
	}
}

// awaitNewWork submits a task each second to the hosts that are left, and returns when the first has taken a checkpoint.
func awaitNewWork(ctx context.Context, t *testing.T, r *run, lost fleet.Host) time.Time {
	api, err := r.fleet.ClientWithout(lost)
	must(t, err)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	done := make(chan struct{})
	for {
		spec := r.spec(Scenario{ID: fmt.Sprint("new-", time.Now().UnixMilli()), Plan: worker.Plan{Steps: 1, CheckpointEvery: 1, Recorder: r.recorderAddress()}})
		go func() {
			status, err := api.Submit(ctx, spec)
			if err == nil {
				status, err = api.Wait(ctx, spec.ID)
			}
			if err == nil && status.State == schemas.StateSucceeded {
				select {
				case done <- struct{}{}:
				case <-ctx.Done():
				}
			}
		}()
		select {
		case <-done:
			return time.Now()
		case <-ctx.Done():
			t.Fatal("no task has run without the host")
		case <-time.After(time.Second):
		}
	}
}

// A Sentinel that was frozen takes no part in a failover for 30 seconds.
func awaitSentinelsTrustTheirClocks(ctx context.Context, t *testing.T, r *run) {
	for _, n := range r.fleet.Sentinels {
		awaitInfo(ctx, t, r, n, "sentinel_tilt:0")
	}
}

func awaitInfo(ctx context.Context, t *testing.T, r *run, n *fleet.Node, text string) {
	eventually(ctx, t, func() error {
		return fleet.OnRedis(r.fleet, n, func(c *redis.Client) error {
			info, err := c.Info(ctx).Result()
			if !strings.Contains(info, text) {
				err = errors.Join(err, fmt.Errorf("no %q in its INFO", text))
			}
			return err
		})
	})
}

// One replica misses a write, and both nodes that have it then die. Sentinel promotes the one that is left.
func TestAPromotedReplicaThatIsBehindIsReplaced(t *testing.T) {
	ctx, r := startedAsInTheGuide(t)
	old, err := r.fleet.Primary(ctx)
	must(t, err)
	replicas := replicasOf(r, old)
	behind, holders := replicas[0], fleet.Host{old, replicas[1]}
	heal := cutOff(r, fleet.Host{behind})
	accepted := submitUnserved(ctx, t, r, "kept")
	holders.Kill()
	heal()

	awaitInfo(ctx, t, r, behind, "role:master")
	must(t, holders.Start(ctx))
	wantKept(ctx, t, r, accepted)
	must(t, r.fleet.AwaitRedis(ctx))
	if now, err := r.fleet.Primary(ctx); err != nil || now == behind {
		t.Errorf("%s is still the primary: %v", behind.Name, err)
	}
	wantKept(ctx, t, r, accepted)
}

// A Sentinel is left so if it hears of a second failover while it is still leading the first.
func TestAStraySentinelMisleadsNoDaemon(t *testing.T) {
	ctx, r := startedAsInTheGuide(t)
	primary, err := r.fleet.Primary(ctx)
	must(t, err)
	accepted := submitUnserved(ctx, t, r, "kept")
	const epoch = "100"
	hellos := map[*fleet.Node]string{}
	for i, n := range r.fleet.Sentinels {
		peers, named := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "sentinels", "ledger"), redis.NewMapStringStringCmd(ctx, "sentinel", "master", "ledger")
		replicas := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "replicas", "ledger")
		must(t, fleet.OnRedis(r.fleet, n, func(c *redis.Client) error {
			return errors.Join(c.Process(ctx, peers), c.Process(ctx, named), c.Process(ctx, replicas))
		}))
		from, node := peers.Val()[0], named.Val()
		if i == 0 {
			node = replicas.Val()[0]
		}
		hellos[n] = strings.Join([]string{from["ip"], from["port"], from["runid"], epoch, "ledger", node["ip"], node["port"], epoch}, ",")
	}
	for n, hello := range hellos {
		must(t, fleet.OnRedis(r.fleet, n, func(c *redis.Client) error { return c.Publish(ctx, "__sentinel__:hello", hello).Err() }))
	}

	for _, server := range r.fleet.Servers {
		server.Kill()
		must(t, server.Start(ctx))
	}
	wantKept(ctx, t, r, accepted)
	awaitNewWork(ctx, t, r, nil)
	eventually(ctx, t, func() error {
		log, err := os.ReadFile(r.fleet.Servers[0].Dir + ".log")
		if !strings.Contains(string(log), "the Sentinels name different primaries") {
			err = errors.Join(err, errors.New("the server has not reported it"))
		}
		return err
	})

	must(t, r.fleet.AwaitRedis(ctx))
	if now, err := r.fleet.Primary(ctx); err != nil || now == primary {
		t.Errorf("there was no failover: %v", err)
	}
	wantKept(ctx, t, r, accepted)
}
