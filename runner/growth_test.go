package runner_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

func needs(size schemas.Size) sim.Program {
	return func(g *sim.Guest) int {
		g.Allocate(int64(size))
		return 0
	}
}

func (f *fleet) grants(id string) (sizes []schemas.Size) {
	for event, err := range f.Events(f.ctx, id, 0) {
		if must(event, err).Type == schemas.EventGrew {
			sizes = append(sizes, schemas.Size(event.MemoryBytes)/schemas.MiB)
		}
	}
	return sizes
}

func TestMemoryGrowsInPlaceUpToTheCeiling(t *testing.T) {
	f := newFleet(t, options{})
	f.runner(runner.Config{})
	f.submit(schemas.Task{ID: "fits", Memory: 100 * schemas.MiB, MaxMemory: 700 * schemas.MiB}, needs(600*schemas.MiB))
	f.submit(schemas.Task{ID: "too-large", Memory: 100 * schemas.MiB, Retries: new(1)}, needs(schemas.GiB))

	s := f.expect("fits", schemas.StateSucceeded, "succeeded")
	if got := f.grants("fits"); !slices.Equal(got, []schemas.Size{200, 400, 700}) || s.Attempts[0].MemoryBytes != int64(700*schemas.MiB) {
		t.Errorf("it was granted %d MiB, and last had %d bytes", got, s.Attempts[0].MemoryBytes)
	}
	if s := f.expect("too-large", schemas.StateFailed, "oom oom"); !strings.Contains(s.Message, "ran out of memory at 400 MiB") {
		t.Errorf("its status says %q", s.Message)
	}
}

func TestWithNoRoomATaskMovesOrWaits(t *testing.T) {
	f, neighbour, grow := newFleet(t, options{}), make(gate), make(chan struct{})
	f.runner(withKey(runner.Config{Name: "small", Memory: 256 * schemas.MiB}))
	f.submit(schemas.Task{ID: "neighbour", Memory: 128 * schemas.MiB}, neighbour.wait)
	f.submit(schemas.Task{ID: "a", Memory: 128 * schemas.MiB}, func(g *sim.Guest) int {
		<-grow
		return needs(200 * schemas.MiB)(g)
	})
	f.awaitStarts(2)
	close(grow)
	f.await("a", "waits without a VM", func(s schemas.Status) bool {
		return strings.Contains(s.Message, "continuing with 256 MiB from snapshot 1; waiting for room")
	})
	f.runner(withKey(runner.Config{Name: "other", Memory: 256 * schemas.MiB}))
	s := f.expect("a", schemas.StateSucceeded, "suspended succeeded")
	f.expectOrigins(s, "nothing snapshot")
	close(neighbour)
	f.expect("neighbour", schemas.StateSucceeded, "succeeded")
}

func TestATaskThatCannotMoveIsKilledAndGetsMore(t *testing.T) {
	f, neighbour := newFleet(t, options{}), make(gate)
	f.runner(withKey(runner.Config{Memory: 256 * schemas.MiB}))
	f.submit(schemas.Task{ID: "neighbour", Memory: 128 * schemas.MiB}, neighbour.wait)
	f.awaitStarts(1)
	f.submit(schemas.Task{ID: "a", Memory: 128 * schemas.MiB, SnapshotEvery: schemas.Off, Retries: new(0)}, needs(200*schemas.MiB))
	f.await("a", "was killed", func(s schemas.Status) bool { return s.State == schemas.StateRetrying })
	close(neighbour)
	if f.expect("a", schemas.StateSucceeded, "oom succeeded"); !strings.Contains(f.warnings("a"), "snapshot_every is off") {
		t.Errorf("it warned of %q", f.warnings("a"))
	}

	f.submit(schemas.Task{ID: "larger-than-any-runner", Memory: 128 * schemas.MiB, Retries: new(0)}, needs(300*schemas.MiB))
	f.expect("larger-than-any-runner", schemas.StateFailed, "oom")
}

func TestTasksThatAllGrowAtOnceAllFinish(t *testing.T) {
	const tasks, total = 8, 512 * schemas.MiB
	f := newFleet(t, options{})
	f.runner(withKey(runner.Config{Memory: total}))
	var mu sync.Mutex
	var held, most schemas.Size
	hold := func(change schemas.Size) {
		mu.Lock()
		defer mu.Unlock()
		held += change
		most = max(most, held)
	}
	grow := make(chan struct{})
	for i := range tasks {
		f.submit(schemas.Task{ID: fmt.Sprint(i), Memory: total / tasks, Retries: new(0)}, func(g *sim.Guest) int {
			<-grow
			g.Allocate(int64(200 * schemas.MiB))
			hold(200 * schemas.MiB)
			time.Sleep(20 * time.Millisecond)
			hold(-200 * schemas.MiB)
			return 0
		})
	}
	f.awaitStarts(tasks)
	close(grow)
	for i := range tasks {
		s := f.await(fmt.Sprint(i), "has ended", func(s schemas.Status) bool { return s.State.Final() })
		if s.State != schemas.StateSucceeded || len(s.Attempts) > 3 {
			t.Errorf("task %d is %s after %+v", i, s.State, s.Attempts)
		}
	}
	if most > total {
		t.Errorf("together they held %s", most)
	}
}

func TestGrowthOutranksNewWork(t *testing.T) {
	f, neighbour, growing := newFleet(t, options{}), make(gate), make(gate)
	f.runner(withKey(runner.Config{Memory: 256 * schemas.MiB}))
	f.submit(schemas.Task{ID: "neighbour", Memory: 64 * schemas.MiB}, neighbour.wait)
	f.awaitStarts(1)
	f.submit(schemas.Task{ID: "a", Memory: 128 * schemas.MiB}, func(g *sim.Guest) int {
		g.Allocate(int64(112 * schemas.MiB)) // enough to ask, and not to be in a hurry
		return growing.wait(g)
	})
	jobstest.Eventually(t, "the free memory is spoken for", func() bool {
		fleet := must(f.backend.Ledger.Fleet(f.ctx))
		return fleet[0].VMs == 2 && fleet[0].FreeMemoryBytes == 0
	})
	f.submit(schemas.Task{ID: "new", Memory: 32 * schemas.MiB}, succeed)
	close(neighbour)
	f.await("a", "has grown", func(s schemas.Status) bool { return s.Attempts[0].MemoryBytes == int64(256*schemas.MiB) })
	if s := f.status("new"); len(s.Attempts) > 0 {
		t.Errorf("the new task went first: %+v", s.Attempts)
	}
	close(growing)
	f.expect("a", schemas.StateSucceeded, "succeeded")
	f.expect("new", schemas.StateSucceeded, "succeeded")
}

func TestAMoveThatFailsIsTriedAgain(t *testing.T) {
	f, neighbour := newFleet(t, options{storage: 32 * schemas.MiB}), make(gate)
	f.runner(withKey(runner.Config{Memory: 256 * schemas.MiB}))
	f.submit(schemas.Task{ID: "neighbour", Memory: 128 * schemas.MiB}, neighbour.wait)
	f.awaitStarts(1)
	f.submit(schemas.Task{ID: "a", Memory: 128 * schemas.MiB}, func(g *sim.Guest) int {
		g.Heap = noise(24 << 20) // too much for the store
		return needs(200 * schemas.MiB)(g)
	})
	jobstest.Eventually(t, "a snapshot has failed", func() bool {
		metrics := httptest.NewRecorder()
		f.lastBackend.Telemetry.Metrics().ServeHTTP(metrics, httptest.NewRequest(http.MethodGet, "/", nil))
		return regexp.MustCompile(`fail.*step="snapshot"} [1-9]`).MatchString(metrics.Body.String())
	})
	close(neighbour)
	f.expect("a", schemas.StateSucceeded, "succeeded")
}
