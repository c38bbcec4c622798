package runner_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

const moment = schemas.Duration(time.Second)

// once does something fatal in the first attempt, and succeeds in the next.
func once(fatal func(*sim.Guest)) sim.Program {
	return func(g *sim.Guest) int {
		if first(g) {
			fatal(g)
		}
		return 0
	}
}

func TestOutcomes(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	deaf := func(g *sim.Guest) { <-g.Context().Done() }
	cases := []struct {
		spec     schemas.Task
		program  sim.Program
		state    schemas.State
		outcomes string
	}{
		{schemas.Task{ID: "guest-oom", Retries: new(0)}, once((*sim.Guest).OOM), "succeeded", "oom succeeded"},
		{schemas.Task{ID: "host-oom", Retries: new(0)}, once((*sim.Guest).HostOOM), "succeeded", "oom succeeded"},
		{schemas.Task{ID: "crash", Retries: new(0)}, once((*sim.Guest).Crash), "succeeded", "lost succeeded"},
		{schemas.Task{ID: "kills-every-vm"}, func(g *sim.Guest) int { g.Crash(); return 0 }, "failed", "lost lost lost lost lost lost"},
		{schemas.Task{ID: "exit"}, func(*sim.Guest) int { return 3 }, "failed", "exit"},
		{schemas.Task{ID: "exit-retried", Retries: new(1), RetryOnExit: schemas.ExitCodes{Any: true}}, func(*sim.Guest) int { return 3 }, "failed", "exit exit"},
		{schemas.Task{ID: "timeout", Timeout: moment}, make(gate).wait, "failed", "timeout"},
		{schemas.Task{ID: "ignores-sigterm", Timeout: moment, StopGracePeriod: new(moment)}, once(deaf), "failed", "timeout"},
		{schemas.Task{ID: "stalls", StallTimeout: moment, Retries: new(0)}, once(deaf), "failed", "stalled"},
		{schemas.Task{ID: "slow-but-alive", StallTimeout: 3 * moment}, func(g *sim.Guest) int {
			for i := range int64(40) {
				g.Progress(i, 40, "")
				g.Sleep(100 * time.Millisecond)
			}
			return 0
		}, "succeeded", "succeeded"},
		{schemas.Task{ID: "no-secret", Secrets: []string{"KEY"}}, nil, "failed", "setup"},
	}
	for _, c := range cases {
		f.submit(c.spec, c.program)
	}
	for _, c := range cases {
		f.expect(c.spec.ID, c.state, c.outcomes)
	}
}

func TestDrainResumesElsewhereOnNoBudget(t *testing.T) {
	f := newFleet(t, options{})
	drain := f.runner(runner.Config{Name: "leaving"})
	f.submit(schemas.Task{ID: "a", Retries: new(0), CheckpointEvery: 3600 * moment}, func(g *sim.Guest) int {
		if first(g) {
			<-g.Terminated()
			g.WriteFile("last-words", []byte("saved on SIGTERM"))
		}
		return 0 // after SIGTERM, this is no success
	})
	f.awaitStarts(1)
	f.runner(runner.Config{Name: "staying"})
	drain()

	s := f.expect("a", "succeeded", "drained succeeded")
	if got := f.file("a", "/workspace/last-words"); got != "saved on SIGTERM" || s.Attempts[1].Runner != "staying" {
		t.Errorf("resumed on %s with %q", s.Attempts[1].Runner, got)
	}
	if runners := must(f.Runners(f.ctx)); len(runners) != 1 {
		t.Errorf("runners are %+v", runners)
	}
}

func TestAutomaticCheckpointsStopAtTheTasksOwn(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	seen := make(gate)
	f.submit(schemas.Task{ID: "a", CheckpointEvery: moment}, func(g *sim.Guest) int {
		if !first(g) {
			_, _ = fmt.Fprintf(g.Stdout, "%s %s", g.State, must(g.ReadFile("log")))
			return 0
		}
		g.WriteFile("log", []byte("automatic"))
		seen.wait(g)
		g.WriteFile("log", []byte("own"))
		check(g.Checkpoint([]byte("own")))
		g.WriteFile("log", []byte("ahead of the state"))
		g.Sleep(2500 * time.Millisecond)
		g.Crash()
		return 1
	})
	jobstest.Eventually(t, "there is a checkpoint", func() bool { return must(f.Status(f.ctx, "a")).Checkpoint != nil })
	close(seen)
	if f.expect("a", "succeeded", "lost succeeded"); f.output("a") != "own own" {
		t.Errorf("resumed with %q", f.output("a"))
	}
}

func TestRetryRemoveAndReuse(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	spec := schemas.Task{ID: "a", Image: f.image}
	f.submit(spec, func(g *sim.Guest) int {
		file, _ := g.ReadFile("file") // absent at first
		_, _ = fmt.Fprintf(g.Stdout, "[%s %s %s %s]", g.State, file, g.Env["FIX"], schemas.Size(g.Memory))
		g.WriteFile("file", []byte("checkpointed"))
		check(g.Checkpoint([]byte("state")))
		g.WriteFile("file", []byte("final"))
		return 1 - len(g.Env["FIX"])
	})
	if f.expect("a", "failed", "exit"); f.file("a", "/workspace/file") != "final" {
		t.Error("the files that it ended with were not saved")
	}

	must(f.Retry(f.ctx, "a", schemas.Overrides{Env: map[string]string{"FIX": "y"}, Memory: 4 * schemas.GiB}))
	if f.expect("a", "succeeded", "exit succeeded"); f.output("a") != "[   512 MiB][state checkpointed y 4 GiB]" {
		t.Errorf("output is %q", f.output("a"))
	}
	if _, created, err := f.Submit(f.ctx, spec, ""); created || err != nil {
		t.Errorf("the first spec again: created %v, %v", created, err)
	}
	if _, err := f.Retry(f.ctx, "a", schemas.Overrides{}); !errors.Is(err, jobs.ErrConflict) {
		t.Errorf("retry after success: %v", err)
	}

	check(f.Remove(f.ctx, "a"))
	if scopes := must(checkpoint.Scopes(f.ctx, f.backend.Chunks)); len(scopes) > 0 {
		t.Errorf("chunks left: %v", scopes)
	}
	f.submit(spec, nil)
	if f.expect("a", "failed", "exit"); f.output("a") != "[   512 MiB]" {
		t.Errorf("the reused id inherited something: %q", f.output("a"))
	}
}

func TestRetentionLeavesNothing(t *testing.T) {
	f := newFleet(t, options{upkeep: jobs.Upkeep{Retention: 2 * time.Second}})
	drain := f.runner(runner.Config{})
	digest, _, err := f.PutBlob(f.ctx, "", strings.NewReader("upload"))
	f.submit(schemas.Task{ID: "a", Tags: map[string]string{"k": "v"}, Files: map[string]schemas.File{"in": {Blob: must(digest, err)}}}, func(g *sim.Guest) int {
		_, _ = g.Stdout.Write(must(g.ReadFile("in")))
		check(g.Checkpoint(nil))
		return 0
	})
	if got := f.output("a"); got != "upload" {
		t.Errorf("output is %q", got)
	}
	drain()
	jobstest.Eventually(t, "all is gone", func() bool {
		for range f.backend.Chunks.List(f.ctx, "") {
			return false
		}
		return len(must(f.backend.Queue.Histories(f.ctx))) == 0 && jobstest.Client(f.stores.Redis).DBSize(f.ctx).Val() == 1
	})
}

func TestOutputPastTheCapKeepsTheNewest(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		for mib := range 20 {
			_, _ = io.WriteString(g.Stdout, strings.Repeat(string(rune('a'+mib)), 1<<20))
		}
		return 0
	})
	f.expect("a", "succeeded", "succeeded")
	if got := f.output("a"); len(got) < 15<<20 || len(got) > 18<<20 || strings.Count(got, "t") != 1<<20 {
		t.Errorf("kept %d bytes, from %q to %q", len(got), got[0], got[len(got)-1])
	}
}
