package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// TestARestoredBackupResumesItsTasks follows "Backup" in docs/operating.md.
func TestARestoredBackupResumesItsTasks(t *testing.T) {
	ctx, r := started(t)
	stores, backup := slices.Concat(r.fleet.NATS, r.fleet.Redis, r.fleet.Sentinels), t.TempDir()

	a := r.open(Scenario{Plan: worker.Plan{Steps: 12, CheckpointEvery: 1, Pause: 500 * time.Millisecond}})
	_, err := r.api.Submit(ctx, r.spec(a.Scenario))
	must(t, err)
	eventually(ctx, t, func() error {
		if status, err := r.api.Status(ctx, a.ID); err != nil || status.Checkpoint == nil {
			return errors.Join(err, errors.New("it has no checkpoint"))
		}
		return nil
	})
	r.fleet.Down(ctx)
	for _, n := range stores {
		must(t, os.CopyFS(filepath.Join(backup, n.Name), os.DirFS(n.Dir)))
	}

	// The fleet moves on, until it holds nothing of the task.
	must(t, r.fleet.Up(ctx))
	_, err = r.api.Wait(ctx, a.ID)
	must(t, errors.Join(err, r.api.Remove(ctx, a.ID)))

	r.fleet.Down(ctx)
	for _, n := range stores {
		must(t, errors.Join(os.RemoveAll(n.Dir), os.CopyFS(n.Dir, os.DirFS(filepath.Join(backup, n.Name)))))
	}
	must(t, r.fleet.Up(ctx))
	status, err := r.api.Wait(ctx, a.ID)
	must(t, err)
	steps, err := r.state(ctx, a.ID)
	if last := status.Attempts[len(status.Attempts)-1]; err != nil || status.State != schemas.StateSucceeded || last.ResumedFrom == 0 || len(steps) != 12 {
		t.Errorf("it is %s (%s) after %+v, with the state %v, %v; want it resumed and finished", status.State, status.Message, status.Attempts, steps, err)
	}
}
