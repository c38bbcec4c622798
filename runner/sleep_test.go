package runner_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// newSleepyFleet has sandboxes whose service "hold SIZE" keeps that much noise in its heap, and "take SIZE" takes that much memory.
func newSleepyFleet(t *testing.T, opts options) *fleet {
	f := newFleet(t, opts)
	f.programs.Store("", sim.Program(func(g *sim.Guest) int {
		switch g.Args[0] {
		case "hold":
			g.Heap = noise(int(must(schemas.ParseSize(g.Args[1]))))
		case "take":
			g.Allocate(int64(must(schemas.ParseSize(g.Args[1]))))
			g.WriteFile("taken", nil)
		default:
			return shell(g)
		}
		g.Sleep(time.Hour)
		return 0
	}))
	return f
}

func (f *fleet) expectWake(id string, with schemas.Origin, message, files string) schemas.Sandbox {
	f.t.Helper()
	s := must(f.WakeSandbox(f.ctx, id))
	if got := must(f.exec(id, "ls")); s.BeganWith != with || !strings.Contains(s.Message, message) || message == "" && s.Message != "" || got != files {
		f.t.Errorf("%s woke with %s and the files %q, saying %q; want %s, %q and %q", id, s.BeganWith, got, s.Message, with, files, message)
	}
	return s
}

func TestASandboxWakesWhereItsSnapshotFits(t *testing.T) {
	f := newSleepyFleet(t, options{})
	drain := f.runner(withKey(runner.Config{}))
	must(f.create(schemas.SandboxSpec{ID: "a", Command: []string{"hold", "1KiB"}}))
	must(f.exec("a", "touch", "one"))
	drain()

	f.runner(runner.Config{Name: "emptier, with another key", Memory: 128 * schemas.GiB, Key: object.Key("another")})
	drain = f.runner(withKey(runner.Config{Name: "fitting"}))
	f.awaitRunners(2)
	for range 20 { // which is more than a chain may have
		if s := f.expectWake("a", schemas.FromSnapshot, "", "one"); s.Runner != "fitting" {
			t.Fatalf("it woke on %s", s.Runner)
		}
		if s := must(f.SleepSandbox(f.ctx, "a")); s.State != schemas.SandboxSleeping {
			t.Fatalf("it is %s", s.State)
		}
	}
	if layers := len(must(f.backend.Ledger.Get(f.ctx, ledger.SandboxKey("a"))).Stored.Layers); layers > 16 {
		t.Errorf("its snapshot has %d layers", layers)
	}
	drain()
	f.expectWake("a", schemas.FromCheckpoint, "fits no live runner", "one")
}

func (f *fleet) awaitRunners(n int) {
	f.t.Helper()
	jobstest.Eventually(f.t, "the runners have reported", func() bool { return len(must(f.backend.Ledger.Fleet(f.ctx)).Serving("default")) == n })
}

func TestACrashNeverBringsBackAnOldSnapshot(t *testing.T) {
	f := newSleepyFleet(t, options{})
	f.runner(withKey(runner.Config{}))
	must(f.create(schemas.SandboxSpec{ID: "a"}))
	must(f.exec("a", "touch", "one"))
	must(f.SleepSandbox(f.ctx, "a"))
	f.expectWake("a", schemas.FromSnapshot, "", "one")
	if _, err := f.exec("a", "crash"); err == nil || !strings.Contains(err.Error(), http.StatusText(http.StatusGone)) {
		t.Fatalf("the crash gave %v", err)
	}
	f.awaitSandbox("a", schemas.SandboxLost)
	if _, err := f.SleepSandbox(f.ctx, "a"); !errors.Is(err, jobs.ErrLost) {
		t.Errorf("putting a lost one to sleep gave %v", err)
	}
	f.expectWake("a", schemas.FromCheckpoint, "", "one")
}

func TestASandboxKeepsItsGrantWhileARunnerCanGiveIt(t *testing.T) {
	f := newSleepyFleet(t, options{})
	drain := f.runner(withKey(runner.Config{}))
	must(f.create(schemas.SandboxSpec{ID: "a", Memory: 64 * schemas.MiB, MaxMemory: 256 * schemas.MiB}))
	url := must(f.Locate(f.ctx, "a"))
	resp, err := http.Post(url+"/v1/sandboxes/a/processes", "application/json", strings.NewReader(`{"command": ["take", "200MiB"]}`))
	check(err)
	check(resp.Body.Close())
	jobstest.Eventually(t, "it has grown", func() bool { return must(f.exec("a", "ls")) == "taken" })
	must(f.SleepSandbox(f.ctx, "a"))
	f.expectWake("a", schemas.FromSnapshot, "", "taken")
	drain()
	f.runner(withKey(runner.Config{Memory: 128 * schemas.MiB}))
	f.expectWake("a", schemas.FromCheckpoint, "needs 256 MiB, which no runner has", "taken")
}

func TestTheLongestSleeperMakesRoomForANewSnapshot(t *testing.T) {
	f := newSleepyFleet(t, options{storage: 32 * schemas.MiB})
	f.runner(withKey(runner.Config{}))
	_, size, err := f.backend.Queue.Measure(f.ctx, "REKINDLE_CHUNKS")
	check(err)
	sleep := func(id string, size int64) schemas.Sandbox {
		must(f.create(schemas.SandboxSpec{ID: id, Command: []string{"hold", fmt.Sprint(size>>10, "KiB")}}))
		must(f.exec(id, "touch", id))
		return must(f.SleepSandbox(f.ctx, id))
	}
	for _, id := range []string{"a", "b", "c", "d"} {
		sleep(id, size/5)
	}
	f.expectWake("d", schemas.FromSnapshot, "", "d")
	f.expectWake("a", schemas.FromCheckpoint, "dropped to make room", "a")

	if s := sleep("huge", size); s.State != schemas.SandboxSleeping || !strings.Contains(s.Message, "processes were stopped") {
		t.Errorf("one that no store could hold is %s: %s", s.State, s.Message)
	}
	f.expectWake("huge", schemas.FromCheckpoint, "", "huge")
}

func TestASandboxWhoseFilesDoNotFitRefusesToSleep(t *testing.T) {
	f := newSleepyFleet(t, options{storage: 32 * schemas.MiB})
	f.runner(withKey(runner.Config{}))
	must(f.create(schemas.SandboxSpec{ID: "a", CheckpointEvery: schemas.Off}))
	must(f.exec("a", "fill", "large", "32MiB"))
	if _, err := f.SleepSandbox(f.ctx, "a"); !errors.Is(err, jobs.ErrFull) || !strings.Contains(err.Error(), "stays awake: checkpoint failed") {
		t.Errorf("it said %v", err)
	}
	if files := must(f.exec("a", "ls")); files != "large" {
		t.Errorf("it has %q", files)
	}
}

func TestASnapshotThatCannotBringItsProcessesBackCostsOnlyThem(t *testing.T) {
	f := newSleepyFleet(t, options{})
	drain := f.runner(withKey(runner.Config{}))
	must(f.create(schemas.SandboxSpec{ID: "a", Command: []string{"hold", "1KiB"}}))
	must(f.exec("a", "touch", "one"))
	drain()
	f.forgetful = true
	f.runner(withKey(runner.Config{}))
	f.expectWake("a", schemas.FromCheckpoint, "did not bring its processes back", "one")
}

func TestIdleSandboxesGiveWayToThoseThatFillTheirMemory(t *testing.T) {
	f := newSleepyFleet(t, options{})
	// Each costs 389 MiB in use, 40 at rest, and 167 at rest once it is full.
	f.runner(withKey(runner.Config{HostMemory: 1000 * schemas.MiB}))
	ids := []string{"a", "b", "c", "d", "e"}
	for _, id := range ids {
		jobstest.Eventually(t, "there is room for "+id, func() bool {
			_, err := f.create(schemas.SandboxSpec{ID: id, Memory: 128 * schemas.MiB})
			return err == nil
		})
	}
	for _, id := range ids {
		url := must(f.Locate(f.ctx, id))
		resp, err := http.Post(url+"/v1/sandboxes/"+id+"/processes", "application/json", strings.NewReader(`{"command": ["take", "127MiB"]}`))
		check(err)
		check(resp.Body.Close())
	}
	slept := 0
	for _, id := range ids {
		jobstest.Eventually(t, id+" has its memory", func() bool { return must(f.exec(id, "ls")) == "taken" })
		if must(f.WakeSandbox(f.ctx, id)).BeganWith == schemas.FromSnapshot {
			slept++
		}
	}
	if slept == 0 {
		t.Error("none has slept")
	}
}
