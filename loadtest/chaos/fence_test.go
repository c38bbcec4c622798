package chaos

import (
	"context"
	"encoding/json"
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

// fence is every comparison of a claim's token: on its writes, and on its renewals.
var fence = map[string]string{
	"jobs/ledger/claim.go":          "tx.Token == c.Entry.Token",
	"jobs/ledger/scripts/renew.lua": "task[1] == token",
}

// buildUnfenced builds the simulated runner from sources in which the fence always holds.
func buildUnfenced(ctx context.Context, t *testing.T) string {
	dir, replace := t.TempDir(), map[string]string{}
	for name, comparison := range fence {
		path, err := filepath.Abs(filepath.Join("..", "..", name))
		must(t, err)
		source, err := os.ReadFile(path)
		must(t, err)
		if strings.Count(string(source), comparison) != 1 {
			t.Fatalf("%s no longer has %q once: say here where the fence has gone", name, comparison)
		}
		replace[path] = filepath.Join(dir, filepath.Base(name))
		must(t, os.WriteFile(replace[path], []byte(strings.Replace(string(source), comparison, "true", 1)), 0o644))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o644))
	must(t, fleet.Build(ctx, dir, "-overlay", filepath.Join(dir, "overlay.json"), "./cmd/chaos-runner"))
	return filepath.Join(dir, "chaos-runner")
}

func TestTheCheckerFailsWithoutTheFence(t *testing.T) {
	ctx, cfg := config(t)
	r, err := start(ctx, cfg, buildUnfenced(ctx, t))
	must(t, err)
	defer func() { must(t, r.close()) }()
	violations := freezeAndThaw(ctx, t, r)
	for _, v := range violations[:min(len(violations), 8)] {
		t.Log(v)
	}
	if !slices.ContainsFunc(violations, func(v Violation) bool { return v.Rule == noStaleWrite }) {
		t.Errorf("none of %d violations is of %q", len(violations), noStaleWrite)
	}
}

// freezeAndThaw freezes a task's runner until another has taken the task over,
// and checks what comes of it. It leaves the runners stopped.
func freezeAndThaw(ctx context.Context, t *testing.T, r *run) []Violation {
	a := r.open(Scenario{Plan: worker.Plan{Steps: 12, Pause: 500 * time.Millisecond}})
	r.users.launch(a)

	before := awaitAttempt(ctx, t, r, a.ID, 0)
	frozen := r.fleet.Runners[slices.IndexFunc(r.fleet.Runners, func(n *fleet.Node) bool { return n.Name == before.Runner })]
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
		i := slices.IndexFunc(seen.Reports, func(n worker.Report) bool { return n.Attempt > after })
		if i < 0 {
			return fmt.Errorf("no attempt after %d has begun", after)
		}
		number = seen.Reports[i].Attempt
		return nil
	})
	status, err := r.api.Status(ctx, id)
	must(t, err)
	return status.Attempts[number-1]
}
