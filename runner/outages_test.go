package runner_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// counter checkpoints a rising number, as state and as a file, until its gate opens.
type counter struct {
	gate
	saved atomic.Int64
}

func (c *counter) run(g *sim.Guest) int {
	n, _ := strconv.ParseInt(string(g.State), 10, 64) // 0 with no state
	for g.Sleep(20 * time.Millisecond) {
		select {
		case <-c.gate:
			return 0
		default:
		}
		n++
		g.WriteFile("n", fmt.Append(nil, n))
		_, _ = fmt.Fprintln(g.Stdout, n)
		if g.Checkpoint(fmt.Append(nil, n)) != nil {
			return 1
		}
		c.saved.Store(n)
	}
	return 1
}

func (c *counter) awaitMore(t *testing.T) {
	t.Helper()
	from := c.saved.Load()
	jobstest.Eventually(t, "the task checkpoints", func() bool { return c.saved.Load() > from+2 })
}

// TestAnOutageCostsNoAttempt stops a store for several leases, or with
// REKINDLE_TEST_LARGE for a minute under the default lease.
func TestAnOutageCostsNoAttempt(t *testing.T) {
	t.Parallel()
	lease, outage := 4*time.Second, 10*time.Second
	if os.Getenv("REKINDLE_TEST_LARGE") != "" {
		lease, outage = runner.DefaultLease, time.Minute
	}
	for _, name := range []string{"Redis", "NATS"} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, options{})
			f.runner(runner.Config{Lease: lease})
			f.runner(runner.Config{Lease: lease})
			c := &counter{gate: make(gate)}
			f.submit(schemas.Task{ID: "a", StallTimeout: schemas.Duration(outage * 3 / 4)}, c.run)
			c.awaitMore(t)

			store := map[string]interface {
				Stop()
				Start()
			}{"Redis": f.stores.Redis, "NATS": f.stores.NATS}[name]
			store.Stop()
			time.Sleep(outage)
			store.Start()

			c.awaitMore(t)
			close(c.gate)
			f.expect("a", "succeeded", "succeeded")
			if lines := int64(strings.Count(f.output("a"), "\n")); lines != c.saved.Load() {
				t.Errorf("%d lines of output for %d steps", lines, c.saved.Load())
			}
		})
	}
}

// cuttable gives a runner a way to Redis that can be cut. To the rest of the
// fleet, it then looks frozen or dead.
func (f *fleet) cuttable() (_ jobs.Config, reach func(bool)) {
	reach = func(on bool) {
		rights := map[bool]string{true: "+@all", false: "-@all"}[on]
		check(jobstest.Client(f.stores.Redis).Do(f.ctx, "ACL", "SETUSER", "cut", "on", ">secret", "~*", rights).Err())
	}
	reach(true)
	stores := f.config
	stores.RedisURL = strings.Replace(stores.RedisURL, "://", "://cut:secret@", 1)
	return stores, reach
}

func TestACutOffRunnerPausesItsVMAndChangesNothing(t *testing.T) {
	f := newFleet(t, options{})
	stores, reach := f.cuttable()
	f.runnerOn(stores, runner.Config{Name: "cut", Lease: 3 * time.Second})

	var staleSteps, stepsAtTakeover atomic.Int64
	destroyed, finish := make(gate), make(gate)
	f.submit(schemas.Task{ID: "a", Retries: new(0)}, func(g *sim.Guest) int {
		if !first(g) {
			stepsAtTakeover.Store(staleSteps.Load())
			return finish.wait(g)
		}
		defer close(destroyed)
		check(g.Checkpoint([]byte("before the cut")))
		for g.Sleep(5 * time.Millisecond) {
			g.Do(func() { staleSteps.Add(1) })
			g.Progress(1, 2, "stale")
		}
		return 1
	})
	jobstest.Eventually(t, "the task is under way", func() bool { return staleSteps.Load() > 0 })
	f.runner(runner.Config{Name: "other", Lease: 3 * time.Second})

	reach(false)
	f.awaitStarts(2)
	events := must(f.backend.Ledger.Get(f.ctx, "a")).Events
	reach(true)
	destroyed.awaitOpen(f)

	if now := must(f.backend.Ledger.Get(f.ctx, "a")).Events; now != events || staleSteps.Load() != stepsAtTakeover.Load() {
		t.Errorf("after the takeover, the stale attempt made %d events and %d steps", now-events, staleSteps.Load()-stepsAtTakeover.Load())
	}
	close(finish)
	if s := f.expect("a", "succeeded", "lost succeeded"); s.Attempts[1].ResumedFrom != 1 || s.Attempts[1].Runner != "other" {
		t.Errorf("resumed as %+v", s.Attempts[1])
	}
}

func TestACutOffRunnerLeavesNewTasksToOthers(t *testing.T) {
	f := newFleet(t, options{})
	stores, reach := f.cuttable()
	f.runnerOn(stores, runner.Config{Name: "cut", Lease: time.Hour})
	reach(false)
	defer reach(true)
	f.submit(schemas.Task{ID: "a"}, nil)
	f.runner(runner.Config{Name: "other", Lease: time.Hour})
	f.expect("a", "succeeded", "succeeded")
}

func (c gate) awaitOpen(f *fleet) {
	f.t.Helper()
	select {
	case <-c:
	case <-f.ctx.Done():
		f.t.Fatal("the gate never opened")
	}
}

func TestAnEmptiedRedisRunsUnfinishedTasksAgain(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{MaxVMs: 1, Lease: 3 * time.Second})
	open := make(gate)
	f.submit(schemas.Task{ID: "running"}, open.wait)
	f.submit(schemas.Task{ID: "waiting"}, nil)
	f.awaitStarts(1)
	check(jobstest.Client(f.stores.Redis).FlushAll(f.ctx).Err())
	f.awaitStarts(2)
	close(open)
	f.expect("running", "succeeded", "succeeded")
	f.expect("waiting", "succeeded", "succeeded")
}

func TestAFullRedisFailsACheckpointVisibly(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	outcomes := make(chan error, 2) // what a guest prints just before it crashes may not arrive
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		if !first(g) {
			_, _ = fmt.Fprintf(g.Stdout, "%v, %v: %s %s", <-outcomes, <-outcomes, g.State, must(g.ReadFile("file")))
			return 0
		}
		for _, value := range []string{"whole", "refused"} {
			g.WriteFile("file", []byte(value))
			outcomes <- g.Checkpoint([]byte(value))
			check(jobstest.Client(f.stores.Redis).ConfigSet(f.ctx, "maxmemory", "1").Err())
		}
		g.Crash()
		return 1
	})
	if f.expect("a", "succeeded", "lost succeeded"); !strings.HasSuffix(f.output("a"), "maxmemory: whole whole") {
		t.Errorf("output is %q", f.output("a"))
	}
}

func TestAFullQueueRefusesAndThenDrains(t *testing.T) {
	f := newFleet(t, options{storage: 32 * schemas.MiB})
	bulky := func(i int) schemas.Task {
		return schemas.Task{ID: fmt.Sprint("t", i), Image: f.image, Input: fmt.Appendf(nil, "%q", strings.Repeat("x", 200<<10))}
	}
	accepted := 0
	for ; ; accepted++ {
		if _, _, err := f.Submit(f.ctx, bulky(accepted), ""); errors.Is(err, jobs.ErrFull) {
			break
		} else if err != nil || accepted > 10 {
			t.Fatalf("task %d: %v", accepted, err)
		}
	}
	if _, err := f.Status(f.ctx, bulky(accepted).ID); !errors.Is(err, jobs.ErrNotFound) {
		t.Errorf("the refused task: %v", err)
	}
	smaller := f.config
	smaller.Streams.Storage /= 4
	if _, err := jobs.Connect(f.ctx, smaller); err == nil || !strings.Contains(err.Error(), "cannot shrink") {
		t.Errorf("a --storage too small for what was accepted: %v", err)
	}
	f.submit(bulky(0), nil) // what was accepted can still be repeated
	f.runner(runner.Config{})
	for i := range accepted {
		f.expect(bulky(i).ID, "succeeded", "succeeded")
	}
	jobstest.Eventually(t, "there is room again", func() bool {
		_, _, err := f.Submit(f.ctx, bulky(accepted), "")
		return err == nil
	})
}

func TestAFullChunkStoreKeepsATasksWorkUntilThereIsRoom(t *testing.T) {
	f := newFleet(t, options{storage: 8 * schemas.MiB})
	f.runner(runner.Config{})
	noise := make([]byte, 4<<20)
	must(rand.Read(noise))
	f.programs.Store("", sim.Program(func(g *sim.Guest) int {
		g.WriteFile("noise", noise)
		_, _ = fmt.Fprint(g.Stdout, g.Checkpoint(nil))
		return 0
	}))
	f.submit(schemas.Task{ID: "first"}, nil)
	f.expect("first", "succeeded", "succeeded")
	f.submit(schemas.Task{ID: "second"}, nil)
	jobstest.Eventually(t, "the second waits", func() bool {
		return strings.HasPrefix(must(f.Status(f.ctx, "second")).Message, "waiting for room to save its files")
	})
	check(f.Remove(f.ctx, "first"))
	f.expect("second", "succeeded", "succeeded")
	if !strings.Contains(f.output("second"), "full") || f.file("second", "/workspace/noise") != string(noise) {
		t.Errorf("its checkpoint gave %q, or its file differs", f.output("second"))
	}
}
