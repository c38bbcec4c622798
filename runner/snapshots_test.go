package runner_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// withKey is the config of a runner that takes snapshots.
func withKey(cfg runner.Config) runner.Config {
	cfg.Key = object.Key("the fleet's key")
	return cfg
}

// counting returns a program that prints one number after another, and knows nothing of checkpoints. Before each it
// calls step, which may end it by returning an exit code that is not negative.
func counting(step func(g *sim.Guest, n int) int) sim.Program {
	return func(g *sim.Guest) int {
		for n, _ := strconv.Atoi(string(g.Heap)); ; {
			if code := step(g, n); code >= 0 {
				return code
			}
			n++
			_, _ = fmt.Fprintln(g.Stdout, n) // it fails only once the program is killed
			if g.Heap = strconv.AppendInt(nil, int64(n), 10); !g.Sleep(5 * time.Millisecond) {
				return 143
			}
		}
	}
}

// until is a counter that ends once it is told to.
func until(end *atomic.Bool) sim.Program {
	return counting(func(*sim.Guest, int) int {
		if end.Load() {
			return 0
		}
		return -1
	})
}

func (f *fleet) status(id string) schemas.Status { return must(f.Status(f.ctx, id)) }

func (f *fleet) await(id, what string, holds func(schemas.Status) bool) (s schemas.Status) {
	f.t.Helper()
	jobstest.Eventually(f.t, id+" "+what, func() bool {
		s = f.status(id)
		return holds(s)
	})
	return s
}

// awaitSnapshot waits for one that an attempt has taken itself.
func (f *fleet) awaitSnapshot(id string, attempt int) {
	f.t.Helper()
	f.await(id, "has a new snapshot", func(s schemas.Status) bool {
		return len(s.Attempts) == attempt && s.Snapshot != nil && s.Snapshot.Time.After(s.Attempts[attempt-1].StartedAt)
	})
}

func (f *fleet) expectOrigins(s schemas.Status, want string) {
	f.t.Helper()
	var got []string
	for _, a := range s.Attempts {
		got = append(got, string(a.BeganWith))
	}
	if strings.Join(got, " ") != want {
		f.t.Errorf("the attempts began with %q, want %q: %+v", got, want, s.Attempts)
	}
}

// expectCount checks that a counter's output, without what it is said to repeat, has each number once.
func (f *fleet) expectCount(id string) (repeats int64) {
	f.t.Helper()
	var kept []byte
	var offsets []int64 // of each byte that is kept
	for piece, err := range f.Logs(f.ctx, id, jobs.LogOptions{}) {
		start := must(piece, err).Offset - int64(len(piece.Data))
		valid, _ := slices.BinarySearch(offsets, start-piece.Repeats)
		kept, offsets, repeats = append(kept[:valid], piece.Data...), offsets[:valid], repeats+piece.Repeats
		for i := range piece.Data {
			offsets = append(offsets, start+int64(i))
		}
	}
	for i, line := range strings.Fields(string(kept)) {
		if line != strconv.Itoa(i+1) {
			f.t.Fatalf("line %d of the output is %q", i+1, line)
		}
	}
	return repeats
}

func (f *fleet) warnings(id string) (all string) {
	for event, err := range f.Events(f.ctx, id, 0) {
		if must(event, err).Type == schemas.EventWarning {
			all += event.Message + "\n"
		}
	}
	return all
}

func (f *fleet) snapshotObjects(id string) []string {
	entry := must(f.backend.Ledger.Get(f.ctx, id))
	return slices.DeleteFunc(must(object.List(f.ctx, f.backend.Chunks, entry.Scope().Prefix())), func(name string) bool {
		return !strings.HasPrefix(name[strings.LastIndex(name, "."):], ".s")
	})
}

func TestADrainSendsNoSignalAndRepeatsNothing(t *testing.T) {
	f := newFleet(t, options{})
	var end atomic.Bool
	count := until(&end)
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		if g.Heap == nil {
			g.WriteFile("early", []byte("1"))
			check(g.Checkpoint([]byte("early")))
			check(g.Result([]byte("42")))
			g.WriteFile("unsaved", []byte("2"))
		}
		code := count(g)
		check(g.Checkpoint([]byte("late")))
		return code
	})
	for attempt := 1; attempt <= 3; attempt++ {
		drain := f.runner(withKey(runner.Config{}))
		f.awaitStarts(attempt)
		time.Sleep(50 * time.Millisecond)
		drain()
	}
	if s := f.status("a"); !strings.Contains(s.Message, "continuing from snapshot 3") {
		t.Errorf("its status says %q", s.Message)
	}
	end.Store(true)
	f.runner(withKey(runner.Config{}))
	s := f.expect("a", schemas.StateSucceeded, "drained drained drained succeeded")
	f.expectOrigins(s, "nothing snapshot snapshot snapshot")
	if repeats := f.expectCount("a"); repeats > 0 || string(s.Result) != "42" || f.file("a", "/workspace/early")+f.file("a", "/workspace/unsaved") != "12" {
		t.Errorf("it repeated %d bytes, and its result is %s", repeats, s.Result)
	}
	jobstest.Eventually(t, "its snapshots are deleted", func() bool { return len(f.snapshotObjects("a")) == 0 })
}

func TestSnapshotsAreProgressAgainstLosses(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(withKey(runner.Config{}))
	var crash, end atomic.Bool
	f.submit(schemas.Task{ID: "a", SnapshotEvery: often}, counting(func(g *sim.Guest, _ int) int {
		if crash.Swap(false) {
			g.Crash()
		} else if end.Load() {
			return 0
		}
		return -1
	}))
	for attempt := 1; attempt <= 7; attempt++ {
		f.awaitSnapshot("a", attempt)
		crash.Store(true)
	}
	f.awaitSnapshot("a", 8)
	end.Store(true)
	f.expectOrigins(f.expect("a", schemas.StateSucceeded, strings.Repeat("lost ", 7)+"succeeded"), "nothing"+strings.Repeat(" snapshot", 7))
	if f.expectCount("a") == 0 {
		t.Error("no output is marked as repeated")
	}
}

func TestWhatTheNextAttemptBeginsWith(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(withKey(runner.Config{}))
	checkpointThenCrash := func(g *sim.Guest) int {
		check(g.Checkpoint([]byte("newer")))
		g.Crash()
		return 0
	}
	for id, c := range map[string]struct {
		spec              schemas.Task
		end               func(*sim.Guest) int
		outcomes, origins string
	}{
		"host-oom":         {end: func(g *sim.Guest) int { g.HostOOM(); return 0 }, outcomes: "oom succeeded", origins: "nothing snapshot"},
		"oom":              {end: func(g *sim.Guest) int { g.OOM(); return 0 }, outcomes: "oom succeeded", origins: "nothing checkpoint"},
		"newer-checkpoint": {end: checkpointThenCrash, outcomes: "lost succeeded", origins: "nothing checkpoint"},
		"exit": {
			spec: schemas.Task{RetryOnExit: schemas.ExitCodes{Any: true}},
			end:  func(*sim.Guest) int { return 1 }, outcomes: "exit succeeded", origins: "nothing checkpoint",
		},
	} {
		var now atomic.Bool
		c.spec.ID, c.spec.SnapshotEvery = id, often
		f.submit(c.spec, counting(func(g *sim.Guest, n int) int {
			switch {
			case n == 0 && g.State == nil:
				check(g.Checkpoint([]byte("begun")))
			case now.Swap(false):
				return c.end(g)
			case len(f.status(id).Attempts) > 1:
				return 0
			}
			return -1
		}))
		f.awaitSnapshot(id, 1)
		now.Store(true)
		f.expectOrigins(f.expect(id, schemas.StateSucceeded, c.outcomes), c.origins)
	}
}

func TestARotatedSecretStaysMaskedAndCostsNoRetry(t *testing.T) {
	f, cfg := newFleet(t, options{}), withKey(runner.Config{SecretsDir: t.TempDir()})
	set := func(value string) { check(os.WriteFile(filepath.Join(cfg.SecretsDir, "KEY"), []byte(value), 0o600)) }
	set("old-value")
	drain := f.runner(cfg)
	f.submit(schemas.Task{ID: "a", Secrets: []string{"KEY"}, Retries: new(0)}, func(g *sim.Guest) int {
		key := g.Env["KEY"]
		if key == "new-value" {
			return 0
		}
		if g.Heap == nil { // the drain falls in the middle of the value
			_, _ = fmt.Fprint(g.Stdout, "key: ", key[:4])
			for g.Heap = []byte("printing"); ; {
				g.Sleep(time.Hour)
			}
		}
		_, _ = fmt.Fprintln(g.Stdout, key[4:], "was refused")
		return 1
	})
	f.awaitStarts(1)
	drain()
	set("new-value")
	f.runner(cfg)
	f.expectOrigins(f.expect("a", schemas.StateSucceeded, "drained exit succeeded"), "nothing snapshot nothing")
	if out := f.output("a"); out != "key: *** was refused\n" || !strings.Contains(f.warnings("a"), "secret KEY has changed") {
		t.Errorf("it printed %q, and warned of %q", out, f.warnings("a"))
	}
}

func TestWithoutSnapshotsADrainSignalsAndSaysWhy(t *testing.T) {
	for message, c := range map[string]struct {
		every schemas.Interval
		cfg   runner.Config
	}{
		"its runner was stopped": {schemas.Off, withKey(runner.Config{})},
		"its runner was stopped, and took no snapshot (these simulated machines have no snapshots)": {},
	} {
		t.Run(message, func(t *testing.T) {
			f := newFleet(t, options{})
			f.drained(schemas.Task{ID: "a", SnapshotEvery: c.every}, c.cfg, succeed)
			if s := f.status("a"); s.Snapshot != nil || s.Attempts[0].Message != message || *s.Attempts[0].ExitCode != 143 {
				t.Errorf("it ended as %+v", s.Attempts[0])
			}
		})
	}
}

func TestASnapshotMakesWayForACheckpoint(t *testing.T) {
	f := newFleet(t, options{storage: 32 * schemas.MiB})
	_, size, err := f.backend.Queue.Measure(f.ctx, "REKINDLE_CHUNKS")
	check(err)
	drain := f.runner(withKey(runner.Config{Queues: []string{"elsewhere"}}))
	f.submit(schemas.Task{ID: "asleep", Queue: "elsewhere"}, func(g *sim.Guest) int {
		for g.Heap = noise(int(size) / 2); first(g); {
			g.Sleep(time.Hour)
		}
		return 0
	})
	f.awaitStarts(1)
	drain()
	if len(f.snapshotObjects("asleep")) == 0 {
		t.Fatalf("it has no snapshot: %s", f.status("asleep").Message)
	}

	f.runner(withKey(runner.Config{}))
	f.submit(schemas.Task{ID: "saving"}, func(g *sim.Guest) int {
		g.WriteFile("large", noise(int(size)*6/10))
		check(g.Checkpoint(nil))
		return 0
	})
	f.expect("saving", schemas.StateSucceeded, "succeeded")
	f.runner(withKey(runner.Config{Queues: []string{"elsewhere"}}))
	if s := f.expect("asleep", schemas.StateSucceeded, "drained succeeded"); !strings.Contains(s.Attempts[1].Fallback, "dropped to make room") {
		t.Errorf("its second attempt is %+v", s.Attempts[1])
	}
}

func TestTheGapBeforeARestoreCountsTowardsNoTimeout(t *testing.T) {
	f := newFleet(t, options{})
	f.drained(schemas.Task{ID: "a", Timeout: schemas.Duration(4 * time.Second), StallTimeout: schemas.Duration(4 * time.Second)}, withKey(runner.Config{}), func(g *sim.Guest) int {
		g.Sleep(100 * time.Millisecond)
		return 0
	})
	time.Sleep(4 * time.Second)
	f.runner(withKey(runner.Config{}))
	f.expectOrigins(f.expect("a", schemas.StateSucceeded, "drained succeeded"), "nothing snapshot")
}

func TestADrainWhoseSnapshotIsRefusedSignalsInstead(t *testing.T) {
	f := newFleet(t, options{storage: 32 * schemas.MiB})
	drain := f.runner(withKey(runner.Config{}))
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		for g.Heap = noise(24 << 20); g.Sleep(time.Hour); {
			continue
		}
		return 143
	})
	f.awaitStarts(1)
	drain()
	if a := f.status("a").Attempts[0]; a.Outcome != schemas.OutcomeDrained || *a.ExitCode != 143 || !strings.Contains(a.Message, "took no snapshot") {
		t.Errorf("it ended as %+v", a)
	}
	if left := f.snapshotObjects("a"); len(left) > 0 {
		t.Errorf("%d objects of the refused snapshot are left", len(left))
	}
}
