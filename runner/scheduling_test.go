package runner_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestTasksThatOutlastTheAckWaitStartOnce(t *testing.T) {
	f := newFleet(t, options{})
	const lease = 3 * time.Second
	f.programs.Store("", sim.Program(func(g *sim.Guest) int { g.Sleep(lease + lease/4); return 0 }))
	for i := range 10 {
		f.submit(schemas.Task{ID: fmt.Sprint("t", i)}, nil)
	}
	f.runner(runner.Config{MaxVMs: 1, Lease: lease})
	f.runner(runner.Config{MaxVMs: 1, Lease: lease})
	for i := range 10 {
		f.expect(fmt.Sprint("t", i), "succeeded", "succeeded")
	}
	if starts := f.started(); len(starts) != 10 {
		t.Errorf("starts are %v", starts)
	}
}

func TestFreshTasksStartWhileOverAThousandBackOff(t *testing.T) {
	if os.Getenv("REKINDLE_TEST_LARGE") == "" {
		t.Skip("it takes a minute under the race detector: run `make test-sizes`")
	}
	f := newFleet(t, options{})
	check(jobstest.Client(f.stores.Redis).ConfigSet(f.ctx, "appendfsync", "no").Err())
	// Each is failed by hand, and its next start put an hour off.
	for i := range 1100 {
		id := fmt.Sprint("t", i)
		f.submit(schemas.Task{ID: id}, nil)
		task := must(f.backend.Ledger.Get(f.ctx, id))
		claim := must(f.backend.Ledger.Claim(f.ctx, task.Ticket(), ledger.Claimant{Token: id, Lease: time.Hour, Memory: task.Memory}))
		record := must(claim.Finish(f.ctx, ledger.Ending{Outcome: schemas.OutcomeSetup})).Record
		record.NotBefore = time.Now().Add(time.Hour)
		check(jobstest.Client(f.stores.Redis).HSet(f.ctx, "rekindle:task:"+id, "record", must(json.Marshal(record))).Err())
	}
	check(jobstest.Client(f.stores.Redis).ConfigSet(f.ctx, "appendfsync", "always").Err())
	f.runner(runner.Config{Lease: time.Minute})
	f.submit(schemas.Task{ID: "fresh"}, nil)
	if f.expect("fresh", "succeeded", "succeeded"); len(f.started()) != 1 {
		t.Errorf("%d tasks started", len(f.started()))
	}
}

func TestOvercommitRunsMoreTasksThanFit(t *testing.T) {
	f := newFleet(t, options{})
	f.programs.Store("", sim.Program(func(g *sim.Guest) int {
		for len(f.started()) < 3 && f.ctx.Err() == nil {
			g.Sleep(10 * time.Millisecond)
		}
		return 0
	}))
	f.runner(runner.Config{Memory: 64 * schemas.MiB, Overcommit: 3})
	for i := range 3 {
		f.submit(schemas.Task{ID: fmt.Sprint("t", i), Memory: 64 * schemas.MiB}, nil)
	}
	for i := range 3 {
		f.expect(fmt.Sprint("t", i), "succeeded", "succeeded")
	}
}

func TestQueuesGoInPriorityOrder(t *testing.T) {
	f := newFleet(t, options{})
	for _, id := range []string{"low-1", "high-1", "low-2", "high-2", "other-1"} {
		f.submit(schemas.Task{ID: id, Queue: strings.Split(id, "-")[0]}, nil)
	}
	f.runner(runner.Config{MaxVMs: 1, Queues: []string{"high", "low"}})
	if f.expect("low-2", "succeeded", "succeeded"); !slices.Equal(f.started(), []string{"high-1", "high-2", "low-1", "low-2"}) {
		t.Errorf("starts are %v", f.started())
	}
	if message := must(f.Status(f.ctx, "other-1")).Message; message != "no runner serves queue other" {
		t.Errorf("message is %q", message)
	}
}

func TestATaskThatFitsNoRunnerBlocksNothing(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{Memory: 4 * schemas.GiB})
	f.submit(schemas.Task{ID: "big", Memory: 8 * schemas.GiB}, nil)
	f.submit(schemas.Task{ID: "small"}, nil)
	f.expect("small", "succeeded", "succeeded")
	if s := must(f.Status(f.ctx, "big")); s.Message != "needs 8 GiB; the largest runner on queue default has 4 GiB" || len(s.Attempts) > 0 {
		t.Errorf("status is %+v", s)
	}
	f.runner(runner.Config{Memory: 8 * schemas.GiB})
	f.expect("big", "succeeded", "succeeded")
}

func TestABigTaskDoesNotStarve(t *testing.T) {
	f := newFleet(t, options{})
	f.programs.Store("", sim.Program(func(g *sim.Guest) int { g.Sleep(200 * time.Millisecond); return 0 }))
	for i := range 30 {
		if f.submit(schemas.Task{ID: fmt.Sprint("small-", i), Memory: schemas.GiB}, nil); i == 5 {
			f.submit(schemas.Task{ID: "big", Memory: 4 * schemas.GiB}, nil)
		}
	}
	f.runner(runner.Config{Memory: 4 * schemas.GiB})
	if f.expect("big", "succeeded", "succeeded"); slices.Index(f.started(), "big") != 6 {
		t.Errorf("starts are %v", f.started())
	}
}

func TestARunnerTakesOnlyWhatFitsAndShowsItsCapacity(t *testing.T) {
	f := newFleet(t, options{})
	open := make(gate)
	f.programs.Store("", sim.Program(open.wait))
	f.runner(runner.Config{Name: "a", Memory: 2 * schemas.GiB})
	for _, id := range []string{"t1", "t2", "t3"} {
		f.submit(schemas.Task{ID: id, Memory: schemas.GiB}, nil)
	}
	jobstest.Eventually(t, "the runner reports itself full", func() bool {
		r := must(f.Runners(f.ctx))[0]
		return r.VMs == 2 && r.FreeMemoryBytes == 0
	})
	if s := must(f.Status(f.ctx, "t3")); !strings.HasPrefix(s.Message, "waiting for room on queue default: ") {
		t.Errorf("status is %+v", s)
	}
	must(f.Cancel(f.ctx, "t3"))
	f.expect("t3", "cancelled", "")
	f.awaitStarts(2)
	must(f.Cancel(f.ctx, "t2"))
	f.expect("t2", "cancelled", "cancelled")
	close(open)
	f.expect("t1", "succeeded", "succeeded")
}

func TestMemoryGrowsToTheLargestRunner(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{Memory: 512 * schemas.MiB})
	f.runner(runner.Config{Name: "large", Memory: 768 * schemas.MiB})
	f.submit(schemas.Task{ID: "a"}, once((*sim.Guest).OOM))
	if last := f.expect("a", "succeeded", "oom succeeded").Attempts[1]; last.MemoryBytes != 768<<20 || last.Runner != "large" {
		t.Errorf("resumed as %+v", last)
	}
}
