package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

// sabotage is what buildBroken changes: in each file, one piece of text for another.
var sabotage = map[string][2]string{
	// The fence always holds, on a claim's writes and on its renewals.
	"jobs/ledger/claim.go":          {"tx.Token == c.Entry.Token", "true"},
	"jobs/ledger/scripts/renew.lua": {"task[1] == token", "true"},
	// Each snapshot is a faithful copy of the first, so nothing in it contradicts the rest.
	"runner/attempt/snapshots.go": {"return s.store.Append(", `if parent.Layers != nil {
		encoded, _ = io.ReadAll(s.store.Head(ctx, parent))
		c.Changes = func(func(snapshot.Page, error) bool) {}
	}
	return s.store.Append(`},
}

// buildBroken builds the simulated runner from sabotaged sources.
func buildBroken(ctx context.Context, t *testing.T) string {
	dir, replace := t.TempDir(), map[string]string{}
	for name, edit := range sabotage {
		path, err := filepath.Abs(filepath.Join("..", "..", name))
		must(t, err)
		source, err := os.ReadFile(path)
		must(t, err)
		if strings.Count(string(source), edit[0]) != 1 {
			t.Fatalf("%s no longer has %q once: say here where that has gone", name, edit[0])
		}
		replace[path] = filepath.Join(dir, filepath.Base(name))
		must(t, os.WriteFile(replace[path], []byte(strings.Replace(string(source), edit[0], edit[1], 1)), 0o644))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o644))
	must(t, fleet.Build(ctx, dir, "-overlay", filepath.Join(dir, "overlay.json"), "./cmd/chaos-runner"))
	return filepath.Join(dir, "chaos-runner")
}

// Both faults share one build and one fleet, and each has a task of its own.
func TestTheCheckerFailsABrokenRunner(t *testing.T) {
	if os.Getenv("REKINDLE_TEST_LARGE") == "" {
		t.Skip("it compiles the runner again: run `make test-checker`")
	}
	ctx, cfg := config(t)
	r, err := start(ctx, cfg, buildBroken(ctx, t))
	must(t, err)
	defer func() { must(t, r.close()) }()
	t.Run("stale snapshots", func(t *testing.T) { wantViolation(t, "task-1", killAfterSnapshots(ctx, t, r), noStaleSnapshot) })
	t.Run("no fence", func(t *testing.T) { wantViolation(t, "task-2", freezeAndThaw(ctx, t, r), noStaleWrite) })
}

func wantViolation(t *testing.T, task string, violations []Violation, rule Rule) {
	violations = slices.DeleteFunc(violations, func(v Violation) bool { return v.Task != task })
	for _, v := range violations[:min(len(violations), 8)] {
		t.Log(v)
	}
	if !slices.ContainsFunc(violations, func(v Violation) bool { return v.Rule == rule }) {
		t.Errorf("none of %d violations is of %q", len(violations), rule)
	}
}

// killAfterSnapshots kills the runner of a task that has taken three snapshots and no checkpoint, and checks what comes of it.
// The task is long, since the timer stretches on a busy host.
func killAfterSnapshots(ctx context.Context, t *testing.T, r *run) []Violation {
	a := r.open(Scenario{Plan: worker.Plan{Steps: 80, Pause: 250 * time.Millisecond}, SnapshotEvery: schemas.Interval(500 * time.Millisecond)})
	r.users.launch(a)
	var victim *fleet.Node
	eventually(ctx, t, func() error {
		status, err := r.api.Status(ctx, a.ID)
		if err != nil || status.Snapshot == nil || status.Snapshot.Seq < 3 && !status.State.Final() {
			return errors.Join(err, errors.New("it has too few snapshots"))
		}
		victim = r.fleet.Runner(status.Attempts[len(status.Attempts)-1].Runner)
		return nil
	})
	victim.Kill()
	must(t, victim.Start(ctx))
	r.users.wait()
	must(t, r.inspect(ctx))
	return Check(r.history)
}

// freezeAndThaw freezes a task's runner until another has taken the task over,
// and checks what comes of it. It leaves the runners stopped.
func freezeAndThaw(ctx context.Context, t *testing.T, r *run) []Violation {
	a := r.open(Scenario{Plan: worker.Plan{Steps: 12, CheckpointEvery: 1, Pause: 500 * time.Millisecond}})
	r.users.launch(a)

	before := awaitAttempt(ctx, t, r, a.ID, 0)
	frozen := r.fleet.Runner(before.Runner)
	frozen.Freeze()
	awaitAttempt(ctx, t, r, a.ID, before.Number)
	frozen.Thaw()

	r.users.wait()
	for _, n := range r.fleet.Runners {
		n.Stop(ctx) // so that no write comes after the inspection
	}
	must(t, r.inspect(ctx))
	return Check(r.history)
}

// awaitAttempt returns the first attempt after a number that has reported.
func awaitAttempt(ctx context.Context, t *testing.T, r *run, id string, after int) schemas.Attempt {
	seen, number := TaskHistory{Scenario: Scenario{ID: id}}, 0
	eventually(ctx, t, func() error {
		r.recorder.copyTo(&seen)
		i := slices.IndexFunc(seen.Reports, func(n worker.Report) bool { return n.Process > after })
		if i < 0 {
			return fmt.Errorf("no attempt after %d has begun", after)
		}
		number = seen.Reports[i].Process
		return nil
	})
	status, err := r.api.Status(ctx, id)
	must(t, err)
	return status.Attempts[number-1]
}
