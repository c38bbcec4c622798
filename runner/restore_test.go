package runner_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestASnapshotThatKeepsCrashingIsGivenUp(t *testing.T) {
	f := newFleet(t, options{})
	drain := f.runner(withKey(runner.Config{}))
	count := until(new(atomic.Bool))
	f.submit(schemas.Task{ID: "a"}, func(g *sim.Guest) int {
		switch {
		case g.Heap != nil:
			check(g.Result([]byte("0"))) // which returns once the runner has taken the program up
			g.Crash()
		case first(g):
			return count(g)
		}
		return 0
	})
	f.awaitStarts(1)
	drain()
	f.runner(withKey(runner.Config{}))
	f.expectOrigins(f.expect("a", schemas.StateSucceeded, "drained lost lost succeeded"), "nothing snapshot snapshot nothing")
}

// drained leaves a task with a checkpoint and a newer snapshot, and no runner.
func (f *fleet) drained(spec schemas.Task, cfg runner.Config, then sim.Program) {
	drain, count, started := f.runner(cfg), until(new(atomic.Bool)), len(f.started())
	f.submit(spec, func(g *sim.Guest) int {
		if g.State != nil || g.Heap != nil {
			return then(g)
		}
		check(g.Checkpoint([]byte("begun")))
		return count(g)
	})
	f.awaitStarts(started + 1)
	drain()
}

func succeed(*sim.Guest) int { return 0 }

func TestAnUnusableSnapshotCostsOnlyTheFallBack(t *testing.T) {
	for reason, spoil := range map[string]func(*fleet, *runner.Config){
		"is damaged: get": func(f *fleet, _ *runner.Config) { check(f.backend.Chunks.Delete(f.ctx, f.snapshotObjects("a")[0])) },
		"does not decrypt": func(f *fleet, _ *runner.Config) {
			name := f.snapshotObjects("a")[1]
			check(f.backend.Chunks.Delete(f.ctx, name))
			check(f.backend.Chunks.Put(f.ctx, name, []byte(rand.Text()+rand.Text())))
		},
		"fits no live runner": func(_ *fleet, cfg *runner.Config) { cfg.Key = object.Key("another key") },
	} {
		t.Run(reason, func(t *testing.T) {
			f, cfg := newFleet(t, options{}), withKey(runner.Config{})
			f.drained(schemas.Task{ID: "a"}, cfg, succeed)
			spoil(f, &cfg)
			f.runner(cfg)
			s := f.expect("a", schemas.StateSucceeded, "drained succeeded")
			if f.expectOrigins(s, "nothing checkpoint"); !strings.Contains(s.Attempts[1].Fallback, reason) || !strings.Contains(f.warnings("a"), "resumed from checkpoint 1") {
				t.Errorf("it says %q, and warned of %q", s.Attempts[1].Fallback, f.warnings("a"))
			}
		})
	}
}

type failingStarts struct {
	*sim.Driver
	faults    <-chan driver.Cause
	forgetful bool
	booting   gate
}

func (d failingStarts) Restore(ctx context.Context, spec driver.Spec, saved driver.Saved) (driver.Machine, error) {
	select {
	case cause := <-d.faults:
		return nil, &driver.BootError{Err: errors.New("signal: killed"), Exit: driver.Exit{Cause: cause}}
	default:
	}
	pages := saved.Pages
	if !d.forgetful {
		return d.Driver.Restore(ctx, spec, saved)
	}
	saved.Pages = func(yield func(snapshot.Page, error) bool) {
		for page, err := range pages {
			page.Data = bytes.Replace(page.Data, []byte(`"Commands"`), []byte(`"Forgone!"`), 1)
			if !yield(page, err) {
				return
			}
		}
	}
	return d.Driver.Restore(ctx, spec, saved)
}

func (d failingStarts) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	if d.booting != nil {
		<-d.booting
	}
	select {
	case <-d.faults:
		return nil, syscall.EMFILE
	default:
		return d.Driver.Start(ctx, spec)
	}
}

func TestAHostsFaultsDoNotCostTheSnapshot(t *testing.T) {
	for origins, faults := range map[string][]driver.Cause{
		"nothing snapshot":          {driver.Crashed},
		"nothing snapshot snapshot": {driver.HostOOM},
		"nothing checkpoint":        {driver.Crashed, driver.Crashed},
		// Twice over, nothing at all can start.
		"nothing snapshot snapshot snapshot": {driver.Destroyed, driver.Destroyed, driver.Destroyed, driver.Destroyed},
	} {
		t.Run(origins, func(t *testing.T) {
			f, cfg := newFleet(t, options{}), withKey(runner.Config{})
			f.drained(schemas.Task{ID: "a"}, cfg, succeed)
			f.startFaults = make(chan driver.Cause, len(faults))
			for _, cause := range faults {
				f.startFaults <- cause
			}
			f.runner(cfg)
			f.expectOrigins(f.await("a", "has succeeded", func(s schemas.Status) bool { return s.State == schemas.StateSucceeded }), origins)
		})
	}
}

func TestASnapshotWaitsForARunnerThatFits(t *testing.T) {
	f, busy := newFleet(t, options{}), make(gate)
	f.runner(withKey(runner.Config{Name: "fits", MaxVMs: 1}))
	f.submit(schemas.Task{ID: "busy", SnapshotEvery: schemas.Off}, busy.wait)
	f.awaitStarts(1)
	f.drained(schemas.Task{ID: "a"}, withKey(runner.Config{}), succeed)
	f.runner(runner.Config{Name: "has no key"})
	f.submit(schemas.Task{ID: "later"}, succeed)
	f.expect("later", schemas.StateSucceeded, "succeeded")
	close(busy)
	f.expectOrigins(f.expect("a", schemas.StateSucceeded, "drained succeeded"), "nothing snapshot")
}
