package runner_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

// occupy takes a runner's only slot until the gate is opened.
func (f *fleet) occupy(cfg runner.Config) gate {
	f.runner(cfg)
	open := make(gate)
	f.submit(schemas.Task{ID: "first"}, open.wait)
	f.awaitStarts(1)
	return open
}

func (f *fleet) submitMany(n int, prefix string, spec schemas.Task) {
	for i := range n {
		spec.ID = fmt.Sprint(prefix, i)
		f.submit(spec, nil)
	}
}

// order opens a gate, and returns the next so many starts.
func (f *fleet) order(open gate, n int) []string {
	f.t.Helper()
	before := len(f.started())
	close(open)
	f.awaitStarts(before + n)
	return f.started()[before : before+n]
}

func TestABacklogDelaysNoOtherOwner(t *testing.T) {
	for name, oneSlot := range map[string]runner.Config{"by VMs": {MaxVMs: 1}, "by memory": {Memory: 800 * schemas.MiB}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, options{})
			open := f.occupy(oneSlot)
			f.submitMany(200, "alice", schemas.Task{Owner: "alice"})
			f.submit(schemas.Task{ID: "bob", Owner: "bob"}, nil)
			f.awaitMessage("bob", "waiting for room")
			if got := f.order(open, 4); !slices.Equal(got, []string{"alice0", "bob", "alice1", "alice2"}) {
				t.Errorf("the order is %v", got)
			}
		})
	}
}

func TestOwnersGetTurnsByWeight(t *testing.T) {
	f := newFleet(t, options{upkeep: jobs.Upkeep{Weights: map[string]int{"alice": 3}}})
	open := f.occupy(runner.Config{MaxVMs: 1})
	f.submitMany(20, "bob", schemas.Task{Owner: "bob"})
	f.submitMany(20, "alice", schemas.Task{Owner: "alice"})
	if got := fmt.Sprint(f.order(open, 16)); strings.Count(got, "alice") != 12 {
		t.Errorf("the order is %v", got)
	}
}

func TestPriorityGoesFirstAndStarvesNothing(t *testing.T) {
	f := newFleet(t, options{})
	open := f.occupy(runner.Config{MaxVMs: 1})
	f.submit(schemas.Task{ID: "low", Priority: -5}, nil) // which is offered at once
	f.submit(schemas.Task{ID: "middle"}, nil)
	f.submitMany(30, "high", schemas.Task{Priority: 7})
	got := f.order(open, 32)
	low, middle := slices.Index(got, "low"), slices.Index(got, "middle")
	if got[0] != "high0" || got[1] != "high1" || low < 15 || low > 20 || middle != 31 {
		t.Errorf("the order is %v", got)
	}
}

func TestSmallTasksPassThoseThatOnlyAFullRunnerCanTake(t *testing.T) {
	f := newFleet(t, options{})
	open := f.occupy(runner.Config{MaxVMs: 1})
	f.runner(runner.Config{Memory: 128 * schemas.MiB})
	jobstest.Eventually(t, "the large runner is known to be full", func() bool { return !must(f.backend.Ledger.Fleet(f.ctx)).CanFit(1 << 30) })
	f.submitMany(40, "large", schemas.Task{})
	f.submit(schemas.Task{ID: "small", Memory: 64 * schemas.MiB}, nil)
	f.expect("small", "succeeded", "succeeded")
	f.submit(schemas.Task{ID: "bob", Owner: "bob"}, nil)
	if got := f.order(open, 2); !slices.Contains(got, "bob") {
		t.Errorf("the order is %v", got)
	}
}

func TestACappedOwnerHoldsUpNoOther(t *testing.T) {
	f := newFleet(t, options{})
	open := f.occupy(runner.Config{MaxVMs: 2, MaxVMsPerOwner: 1})
	f.submitMany(5, "capped", schemas.Task{})
	f.submit(schemas.Task{ID: "bob", Owner: "bob"}, nil)
	f.expect("bob", "succeeded", "succeeded")
	f.awaitMessage("capped0", "may have 1 VMs at once")
	if got := fmt.Sprint(f.order(open, 5)); got != "[capped0 capped1 capped2 capped3 capped4]" {
		t.Errorf("the order is %v", got)
	}
}

func TestATaskStartsNoEarlierThanItsTime(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	at := time.Now().Add(time.Second)
	f.submit(schemas.Task{ID: "soon", StartAt: at}, nil)
	f.submit(schemas.Task{ID: "late", StartAt: at.Add(time.Hour)}, nil)
	f.submit(schemas.Task{ID: "past", StartAt: at.Add(-time.Hour)}, nil)
	f.expect("past", "succeeded", "succeeded")
	if began := f.expect("soon", "succeeded", "succeeded").Attempts[0].StartedAt; began.Before(at.Truncate(time.Microsecond)) {
		t.Errorf("it began at %s, and not at %s", began, at)
	}
	f.awaitMessage("late", "its start_at")
	must(f.Cancel(f.ctx, "late"))
	f.awaitNoMessages()
}

// awaitNoMessages checks that nothing is left of tasks that have ended, in the queue or in a line.
func (f *fleet) awaitNoMessages() {
	f.t.Helper()
	jobstest.Eventually(f.t, "the queue is empty", func() bool {
		used, _, err := f.backend.Queue.MeasureWork(f.ctx)
		keys := must(jobstest.Client(f.stores.Redis).Keys(f.ctx, "*").Result())
		return must(used, err) == 0 && !slices.ContainsFunc(keys, func(key string) bool {
			return slices.ContainsFunc([]string{":line", ":poked", ":alarms", ":seat", ":needs:"}, func(part string) bool { return strings.Contains(key, part) })
		})
	})
}

func TestAKeyLimitsWhatIsUnderWay(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	key, gates := schemas.Concurrency{Key: "customer: 42", Limit: 2}, map[string]gate{}
	for _, id := range []string{"a", "b", "cancelled", "c", "urgent"} {
		gates[id] = make(gate)
		f.submit(schemas.Task{ID: id, Concurrency: key, Priority: strings.Count(id, "urgent")}, gates[id].wait)
		f.awaitStarts(min(len(gates), 2))
	}
	f.submit(schemas.Task{ID: "bob", Owner: "bob", Concurrency: key}, nil)
	f.expect("bob", "succeeded", "succeeded")
	f.awaitMessage("c", `concurrency key "customer: 42"`)
	must(f.Cancel(f.ctx, "cancelled"))
	if got := slices.Concat(f.order(gates["a"], 1), f.order(gates["b"], 1)); !slices.Equal(got, []string{"urgent", "c"}) || len(f.started()) != 5 {
		t.Errorf("the order is %v", f.started())
	}
	close(gates["c"])
	close(gates["urgent"])
	f.awaitNoMessages()
}

func TestATaskComesAfterOthers(t *testing.T) {
	f := newFleet(t, options{})
	open := f.occupy(runner.Config{})
	f.submit(schemas.Task{ID: "flaky", After: []string{"first"}}, func(g *sim.Guest) int { return map[bool]int{true: 1}[first(g)] })
	f.submit(schemas.Task{ID: "join", After: []string{"first", "flaky"}}, nil)
	f.submit(schemas.Task{ID: "last", After: []string{"join"}}, nil)
	f.awaitMessage("join", "waiting for task first and 1 more to succeed")
	for _, spec := range []schemas.Task{{After: []string{"nobody"}}, {After: []string{"first"}, Owner: "bob"}, {ID: "self", After: []string{"self"}}} {
		spec.Image = f.image
		if _, _, err := f.Submit(f.ctx, spec, ""); !errors.Is(err, jobs.ErrInvalid) {
			t.Errorf("%v: got %v", spec.After, err)
		}
	}

	close(open)
	f.expect("last", "failed", "")
	f.awaitMessage("last", "it comes after task join, which ended as failed")
	f.awaitMessage("join", "it comes after task flaky, which ended as failed")
	for _, id := range []string{"flaky", "join", "last"} {
		must(f.Retry(f.ctx, id, schemas.Overrides{}))
	}
	f.expect("last", "succeeded", "succeeded")
	if got := fmt.Sprint(f.started()); got != "[first flaky flaky join last]" {
		t.Errorf("the order is %v", got)
	}
	f.awaitNoMessages()
}

func TestAnEmptiedRedisLosesNoTaskThatWaits(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{MaxVMs: 1, Lease: 3 * time.Second})
	open := make(gate)
	f.submit(schemas.Task{ID: "done"}, nil)
	f.expect("done", "succeeded", "succeeded")
	f.submit(schemas.Task{ID: "first"}, open.wait)
	f.awaitStarts(2)
	f.submitMany(30, "plain", schemas.Task{})
	f.submit(schemas.Task{ID: "after", After: []string{"done", "first", "plain29"}, Priority: 9}, nil)
	f.submit(schemas.Task{ID: "late", StartAt: time.Now().Add(time.Hour)}, nil)
	check(jobstest.Client(f.stores.Redis).FlushAll(f.ctx).Err())
	f.awaitStarts(3)
	close(open)
	f.expect("after", "succeeded", "succeeded")
	f.awaitMessage("late", "its start_at")
	must(f.Cancel(f.ctx, "late"))
	f.awaitNoMessages()
	if got := f.started(); len(got) != 34 || slices.Index(got, "after") < slices.Index(got, "plain29") {
		t.Errorf("the order is %v", got)
	}
}

// While the ledger has an older release's format, tasks are queued as that release queued them.
func TestTasksFromBeforeTheUpgradeKeepTheirOrder(t *testing.T) {
	f := newFleet(t, options{})
	setFormat := func(format int) {
		check(jobstest.Client(f.stores.Redis).HSet(f.ctx, "rekindle:meta", "format", format).Err())
		must(f.backend.Ledger.MarkReachable(f.ctx, time.Second))
	}
	open := f.occupy(runner.Config{MaxVMs: 1})
	setFormat(1)
	f.submitMany(3, "old", schemas.Task{})
	f.submit(schemas.Task{ID: "bob", Owner: "bob"}, nil)
	if _, _, err := f.Submit(f.ctx, schemas.Task{Image: f.image, Priority: 1}, ""); !errors.Is(err, jobs.ErrConflict) {
		t.Errorf("a priority, which an older daemon would drop: %v", err)
	}
	setFormat(2)
	f.submit(schemas.Task{ID: "new", Priority: 1}, nil)
	if got := fmt.Sprint(f.order(open, 5)); got != "[old0 old1 old2 bob new]" {
		t.Errorf("the order is %v", got)
	}
}

func TestATrickleOfHighPrioritiesStarvesNothing(t *testing.T) {
	f := newFleet(t, options{})
	open := f.occupy(runner.Config{MaxVMs: 1})
	f.submit(schemas.Task{ID: "low"}, nil)
	for i := 0; !slices.Contains(f.started(), "low"); i++ {
		if i > 22 {
			t.Fatalf("the order is %v", f.started())
		}
		jobstest.Eventually(t, "it is on offer again", func() bool { return slices.Contains(must(f.backend.Ledger.Offers(f.ctx, "default")), "low") })
		next := make(gate)
		f.submit(schemas.Task{ID: fmt.Sprint("high", i), Priority: 1}, next.wait)
		f.order(open, 1)
		open = next
	}
}

func TestAReusedIDMakesNoCycleWhenRedisIsLost(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	f.submit(schemas.Task{ID: "b"}, nil)
	f.submit(schemas.Task{ID: "a", After: []string{"b"}, StartAt: time.Now().Add(time.Hour)}, nil)
	f.awaitMessage("a", "its start_at")
	check(f.Remove(f.ctx, "b"))
	f.submit(schemas.Task{ID: "b", After: []string{"a"}}, nil)
	check(jobstest.Client(f.stores.Redis).FlushAll(f.ctx).Err())
	jobstest.Eventually(t, "both are back", func() bool { return len(must(f.backend.Ledger.Records(f.ctx, "a", "b"))) == 2 })
}
