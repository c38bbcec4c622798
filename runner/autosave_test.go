package runner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/schemas"
)

const often = schemas.Interval(100 * time.Millisecond)

// saved runs a command that changes files, and waits until those are saved.
func (f *fleet) saved(id string, command ...string) (s schemas.Sandbox) {
	f.t.Helper()
	before := time.Now()
	must(f.exec(id, command...))
	jobstest.Eventually(f.t, id+" is saved", func() bool {
		s = must(f.Sandbox(f.ctx, id))
		return s.SavedAt.After(before)
	})
	return s
}

func TestChangedFilesOutliveACrash(t *testing.T) {
	f := newSandboxFleet(t)
	f.runner(runner.Config{})
	// A record that is older than checkpoint_every.
	old := schemas.SandboxSpec{ID: "old", Image: f.image}.WithDefaults()
	old.CheckpointEvery = 0
	_, _, err := f.backend.Ledger.CreateSandbox(f.ctx, ledger.NewSandbox{Spec: old})
	check(err)
	if s := must(f.create(schemas.SandboxSpec{ID: "old"})); s.Spec.CheckpointEvery != schemas.DefaultCheckpointEvery || !s.SavedAt.IsZero() {
		t.Errorf("an old sandbox is %+v", s)
	}
	must(f.create(schemas.SandboxSpec{ID: "off", CheckpointEvery: schemas.Off}))
	must(f.create(schemas.SandboxSpec{ID: "stateful", CheckpointEvery: often}))

	must(f.exec("off", "touch", "work"))
	must(f.exec("stateful", "checkpoint"))
	resting := f.saved("stateful", "touch", "work")
	f.saved("old", "touch", "work")
	if s := must(f.Sandbox(f.ctx, "stateful")); s.Checkpoint.Seq != resting.Checkpoint.Seq {
		t.Errorf("an idle sandbox went from checkpoint %d to %d", resting.Checkpoint.Seq, s.Checkpoint.Seq)
	}
	for id, want := range map[string]string{"old": "work", "stateful": "work", "off": ""} {
		_, _ = f.exec(id, "crash")
		f.awaitSandbox(id, schemas.SandboxLost)
		must(f.WakeSandbox(f.ctx, id))
		if got := must(f.exec(id, "ls")); got != want {
			t.Errorf("%s came back with %q, want %q", id, got, want)
		}
	}
	if _, state, err := f.backend.Ledger.State(f.ctx, ledger.SandboxKey("stateful")); err != nil || string(state) != "state" {
		t.Errorf("its state is %q, %v", state, err)
	}
}

func TestASandboxWarnsOnceOfAFullStore(t *testing.T) {
	f := newFleet(t, options{storage: 8 * schemas.MiB})
	f.programs.Store("", sim.Program(shell))
	f.runner(runner.Config{})
	must(f.create(schemas.SandboxSpec{ID: "a", CheckpointEvery: often}))
	record := func() *ledger.Entry { return must(f.backend.Ledger.Get(f.ctx, ledger.SandboxKey("a"))) }
	before := record().Events

	must(f.exec("a", "fill", "large", "8MiB"))
	jobstest.Eventually(t, "it warns", func() bool { return strings.Contains(record().Message, "checkpoint failed") })
	must(f.exec("a", "sleep", "700ms")) // time for several more tries
	if warnings := record().Events - before; warnings != 1 {
		t.Errorf("it warned %d times", warnings)
	}

	must(f.exec("a", "rm", "large"))
	f.saved("a", "touch", "small")
	jobstest.Eventually(t, "the warning is withdrawn", func() bool { return record().Message == "" })
}
