package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// host is a server and a runner, which keeps its folder and its flags through the upgrade.
type host struct {
	server, runner      *rig.Daemon
	stores, runnerFlags []string
}

func (h *host) start(t *testing.T, program string, flags ...string) {
	daemon := func(args ...string) *rig.Daemon {
		cmd := exec.Command(program, slices.Concat(args, h.stores, flags)...)
		// Only the last release reads the count of replicas.
		cmd.Env = append(os.Environ(), "REKINDLE_REDIS_REPLICAS=2", "REKINDLE_DATA_DIR="+filepath.Join(program, "..", "..", "share", "rekindle"))
		return rig.Start(t, cmd)
	}
	h.server = daemon("server", "--listen", "127.0.0.1:0")
	h.runner = daemon(append([]string{"runner"}, h.runnerFlags...)...)
}

func (h *host) stop(t *testing.T) {
	for _, d := range []*rig.Daemon{h.runner, h.server} {
		if d.Stop(t); strings.Contains(d.Log(), "level=ERROR") {
			t.Error("a daemon has logged an error")
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAFleetIsUpgradedOneHostAtATime(t *testing.T) {
	stores := rig.FleetStores(t, "test-upgrade")
	released := os.Getenv("RELEASED_REKINDLE")
	if released == "" {
		t.Fatal("RELEASED_REKINDLE must name the program of the last release: run `make test-upgrade`")
	}
	counters, layout, key := rig.NewCounters(t), imagetest.Layout(t, rig.Busybox(t)), filepath.Join(t.TempDir(), "key")
	must(0, os.WriteFile(key, []byte(strings.Repeat("key ", 16)), 0o600))
	image := "oci:" + layout
	// Two hosts share the queue default. The third has one slot, so the order in which its tasks start shows.
	var hosts []*host
	for i, flags := range [][]string{{"--max-vms", "4"}, {"--max-vms", "1", "--queue", "single"}, {"--max-vms", "4"}} {
		h := &host{stores: stores.StoreFlags(), runnerFlags: append(flags,
			"--name", fmt.Sprint("host-", i), "--dir", t.TempDir(), "--driver", "qemu-tcg", "--local-images", layout, counters.AllowNet)}
		h.start(t, released)
		hosts = append(hosts, h)
	}

	old, counting := hosts[0].server, []string{"first", "second", "blocker"}
	counters.Start(t, old, "first", image)
	counters.Start(t, old, "second", image)
	counters.Start(t, old, "blocker", image, "--queue", "single")
	old.CLI(t, "sandbox", "create", "--id", "box", "-m", "64MiB", image).OK(t)
	old.CLI(t, "sandbox", "exec", "box", "sh", "-c", "echo released > note").OK(t)
	counters.AwaitStep(t, old, counting...)

	// Fair turns would reorder these owners. Some tasks come over NATS, and the rest through each server in turn.
	var queued []string
	js := must(stores.JetStream())
	defer js.Conn().Close()
	enqueue := func(through *rig.Daemon, owner string) {
		id := fmt.Sprint("queued-", len(queued))
		task := fmt.Appendf(nil, `{"id": %q, "owner": %q, "queue": "single", "image": %q, "memory": "64MiB", "command": ["true"]}`, id, owner, image)
		if len(queued)%4 == 3 {
			must(js.Publish(rig.Context(t), schemas.SubmitSubject, task))
		} else {
			must(through.Client(t).Submit(rig.Context(t), must(schemas.ParseTasks(task))[0]))
		}
		rig.Eventually(t, id+" is queued", func() bool { return through.CLI(t, "status", id).Code == 0 })
		queued = append(queued, id)
	}
	for i, owner := range strings.Fields("ann ann ann ann bob bob ann cat ann bob") {
		enqueue(hosts[i%len(hosts)].server, owner)
	}

	note := "released\n"
	for i, h := range hosts {
		other := hosts[(i+1)%len(hosts)].server
		h.stop(t)
		enqueue(other, "dan")
		h.start(t, rig.Program(t), "--key-file", key)
		counters.AwaitStep(t, other, counting...)
		for _, through := range []*rig.Daemon{h.server, other} {
			want(t, through, "hello\n", "run", "-m", "64MiB", image, "echo", "hello")
			want(t, through, note, "sandbox", "exec", "box", "sh", "-c", "cat note; echo more >> note")
			note += "more\n"
		}
	}

	upgraded := hosts[0].server
	rig.Contains(t, upgraded.CLI(t, "image", "set", "box", "busybox").Stderr, "until every server and runner is upgraded")
	awaitNewFormat(t, stores, upgraded)
	enqueue(upgraded, "eve")
	counters.Finish(t, upgraded, counting...)
	checkOrder(t, upgraded.Client(t), queued)
	for _, id := range counting {
		attempts := must(upgraded.Client(t).Status(rig.Context(t), id)).Attempts
		for _, a := range attempts[:len(attempts)-1] {
			if t.Logf("%s began with %s on %s, and was %s", id, a.BeganWith, a.Runner, a.Outcome); a.Outcome != schemas.OutcomeDrained {
				t.Errorf("attempt %d of %s ended as %s: %s", a.Number, id, a.Outcome, a.Message)
			}
		}
	}
	late := rig.Capture(t, exec.CommandContext(rig.Context(t), released, append([]string{"server", "--listen", "127.0.0.1:0"}, hosts[0].stores...)...))
	rig.Contains(t, late.Stderr, "the ledger is too new")
	for _, h := range hosts {
		h.stop(t)
	}
}

// awaitNewFormat spares the test the five minutes for which older daemons must have been silent.
func awaitNewFormat(t *testing.T, stores *fleet.Fleet, d *rig.Daemon) {
	primary := must(stores.Primary(rig.Context(t)))
	must(0, fleet.OnRedis(stores, primary, func(c *redis.Client) error {
		return c.HIncrBy(t.Context(), "rekindle:meta", "older_pulse", -(5 * time.Minute).Milliseconds()).Err()
	}))
	rig.Eventually(t, "the format has risen", func() bool { return d.CLI(t, "image", "set", "box", "busybox").Code == 0 })
}

func checkOrder(t *testing.T, c *client.Client, queued []string) {
	started := map[string]time.Time{}
	for _, id := range queued {
		s := must(c.Wait(rig.Context(t), id))
		if s.State != schemas.StateSucceeded || len(s.Attempts) != 1 {
			t.Fatalf("%s is %s after %d attempts", id, s.State, len(s.Attempts))
		}
		started[id] = s.Attempts[0].StartedAt
	}
	if order := slices.SortedFunc(slices.Values(queued), func(a, b string) int { return started[a].Compare(started[b]) }); !slices.Equal(order, queued) {
		t.Errorf("the tasks started in the order %q", order)
	}
}
