package runner_test

import (
	"errors"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestAnIdleTimeoutCanBeChangedWhileItRuns(t *testing.T) {
	f := newSandboxFleet(t)
	f.runner(runner.Config{})
	spec := schemas.SandboxSpec{ID: "a"}
	must(f.create(spec))
	must(f.ChangeSandbox(f.ctx, "a", schemas.SandboxChange{IdleTimeout: schemas.Duration(time.Second)}))
	f.awaitSandbox("a", schemas.SandboxSleeping)

	if s := must(f.ChangeSandbox(f.ctx, "a", schemas.SandboxChange{IdleTimeout: schemas.Duration(time.Hour), Network: &schemas.Network{None: true}})); s.State != schemas.SandboxSleeping {
		t.Errorf("a change left it %s", s.State)
	}
	if s := must(f.create(spec)); s.Spec.IdleTimeout != schemas.Duration(time.Hour) || !s.Spec.Network.None {
		t.Errorf("created again with its first spec, it has %+v", s.Spec)
	}
}

func TestATimerEndsARunEvenWithNoRunner(t *testing.T) {
	f := newSleepyFleet(t, options{})
	drain := f.runner(withKey(runner.Config{}))
	timed := func(action ledger.Action) *ledger.Entry {
		box, _, err := f.CreateSandboxWith(f.ctx, schemas.SandboxSpec{ID: string(action), Image: f.image}, ledger.Extras{Timer: ledger.Timer{Term: time.Hour, Action: action}})
		check(err)
		must(f.exec(box.VM.ID, "touch", "one"))
		return box
	}
	endSoon := func(box *ledger.Entry) {
		must(f.SetTimer(f.ctx, box, func(t *ledger.Timer, now time.Time) { t.End = now.Add(time.Millisecond) }))
	}
	for action, with := range map[ledger.Action]schemas.Origin{ledger.Pause: schemas.FromSnapshot, ledger.PauseFiles: schemas.FromCheckpoint} {
		box := timed(action)
		endSoon(box)
		f.awaitSandbox(box.VM.ID, schemas.SandboxSleeping)
		if _, err := f.Visit(f.ctx, must(f.FindByLabel(f.ctx, box.Label()))); !errors.Is(err, jobs.ErrPaused) {
			t.Errorf("a visit after %s gave %v", action, err)
		}
		if s := f.expectWake(box.VM.ID, with, "", "one"); time.Until(s.TimeoutAt) < time.Minute {
			t.Errorf("its next run ends at %s", s.TimeoutAt)
		}
		check(f.RemoveSandbox(f.ctx, box.VM.ID))
	}

	box := timed(ledger.Delete)
	drain()
	endSoon(box)
	f.awaitEmptyStore()
	if _, err := f.Sandbox(f.ctx, box.VM.ID); !errors.Is(err, jobs.ErrNotFound) {
		t.Errorf("after its end: %v", err)
	}
	jobstest.Eventually(t, "no timer is left", func() bool {
		return len(must(f.backend.Ledger.TimersEnded(f.ctx, time.Now().Add(24*time.Hour), 1))) == 0
	})
}

func TestASandboxThatCannotBePausedCanStillBeUsed(t *testing.T) {
	f := newSleepyFleet(t, options{storage: 32 * schemas.MiB})
	f.runner(withKey(runner.Config{}))
	spec := schemas.SandboxSpec{ID: "a", Image: f.image, CheckpointEvery: schemas.Off}
	box, _, err := f.CreateSandboxWith(f.ctx, spec, ledger.Extras{Timer: ledger.Timer{Term: time.Hour, Action: ledger.Pause}})
	check(err)
	must(f.exec("a", "fill", "large", "32MiB"))
	endNow := func(t *ledger.Timer, now time.Time) { t.End = now }
	if _, err := f.SetTimer(f.ctx, box, endNow); !errors.Is(err, jobs.ErrFull) {
		t.Errorf("the pause gave %v", err)
	}
	must(f.backend.Ledger.SetTimer(f.ctx, &box.Record, endNow))
	jobstest.Eventually(t, "a server has postponed the end", func() bool { return time.Until(must(f.Sandbox(f.ctx, "a")).TimeoutAt) > time.Minute })
	must(f.exec("a", "rm", "large"))
}

func TestANamedImageIsItsOwnersAndIsPinnedOnceUsed(t *testing.T) {
	f := newSandboxFleet(t)
	alice, bob, spec := f.ForOwner("alice"), f.ForOwner("bob"), schemas.Task{ID: "waits", Image: "named:mine"}
	must(alice.SetImage(f.ctx, "", "mine", schemas.ImageSpec{Image: f.image}))
	if _, _, err := bob.Submit(f.ctx, spec, ""); !errors.Is(err, jobs.ErrInvalid) {
		t.Errorf("another owner's task got %v", err)
	}
	if _, err := bob.Status(f.ctx, "image:alice:mine"); !errors.Is(err, jobs.ErrNotFound) || len(must(bob.Images(f.ctx, jobs.Filter{})).Images) > 0 {
		t.Errorf("another owner sees it: %v", err)
	}
	_, _, err := alice.Submit(f.ctx, spec, "")
	check(err)
	check(alice.RemoveImage(f.ctx, "", "mine"))
	if _, created, err := alice.Submit(f.ctx, spec, ""); created || err != nil {
		t.Errorf("submitted again: %v, %v", created, err)
	}
	f.runner(runner.Config{})
	f.expect("waits", schemas.StateFailed, "setup")

	must(alice.SetImage(f.ctx, "", "mine", schemas.ImageSpec{Image: f.image}))
	_, _, err = alice.CreateSandbox(f.ctx, schemas.SandboxSpec{ID: "a", Image: "named:mine"})
	check(err)
	must(f.exec("a", "touch", "one"))
	committed := must(alice.SetImage(f.ctx, "", "mine", schemas.ImageSpec{Sandbox: "a"}))
	if images := must(alice.Images(f.ctx, jobs.Filter{})).Images; len(images) != 1 || images[0] != committed || committed.Image != f.image {
		t.Errorf("it is %+v, and she has %+v", committed, images)
	}
	_, _, err = alice.CreateSandbox(f.ctx, schemas.SandboxSpec{ID: "b", Image: "named:mine"})
	check(err)
	layer := must(f.backend.Ledger.Image(f.ctx, "alice", "mine")).Source.Layers[0].Digest
	check(alice.RemoveImage(f.ctx, "", "mine"))
	for _, id := range []string{"a", "b"} {
		if !must(f.backend.Ledger.UsesBlob(f.ctx, "alice", layer)) {
			t.Error("a sweep would delete the layer under a sandbox")
		}
		must(f.SleepSandbox(f.ctx, id))
		must(f.WakeSandbox(f.ctx, id))
		check(f.RemoveSandbox(f.ctx, id))
	}
	if must(f.backend.Ledger.UsesBlob(f.ctx, "alice", layer)) || len(must(f.Sandboxes(f.ctx, jobs.Filter{})).Sandboxes) > 0 {
		t.Error("something is left")
	}
}
