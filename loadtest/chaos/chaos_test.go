package chaos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestMain(m *testing.M) { jobstest.MainWaiting(m, 3) }

// programs is kept between runs, so that only what has changed is linked again.
var programs = sync.OnceValues(func() (string, error) {
	dir, err := filepath.Abs(filepath.Join("..", "..", "build", "chaos"))
	if err == nil {
		err = Build(context.Background(), dir)
	}
	return dir, err
})

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// config is for a simulated run beside the other tests, which mostly wait.
func config(t *testing.T) (context.Context, Config) {
	t.Parallel()
	built, err := programs()
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)
	dir, err := os.MkdirTemp("", "rekindle-chaos-")
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the logs are in %s", dir)
		} else {
			must(t, os.RemoveAll(dir))
		}
	})
	return ctx, Config{Driver: Simulated, Programs: built, Dir: dir, Out: t.Output()}
}

// started is a healthy simulated fleet, which lasts as long as the test.
func started(t *testing.T) (context.Context, *run) {
	ctx, cfg := config(t)
	r, err := start(ctx, cfg, filepath.Join(cfg.Programs, "chaos-runner"))
	must(t, err)
	t.Cleanup(func() { must(t, r.close()) })
	return ctx, r
}

func TestShortChaos(t *testing.T) {
	ctx, cfg := config(t)
	// These faults freeze a runner past its lease, a Redis replica and a Sentinel, and kill a runner, a server, a NATS node and the primary.
	cfg.Seed, cfg.Tasks, cfg.Faults, cfg.Brief = 202510, 60, 8, true
	history, err := Run(ctx, cfg)
	must(t, err)
	t.Log(history.Summary())
	for _, v := range Check(history) {
		t.Error(v)
	}
	resumed := func(a *TaskHistory) bool {
		return slices.ContainsFunc(a.Status.Attempts, func(a schemas.Attempt) bool { return a.Snapshot > 0 || a.ResumedFrom > 0 })
	}
	snapshotted := func(a *TaskHistory) bool { return a.Status.Snapshot != nil }
	if len(history.Tasks) != cfg.Tasks || len(history.Faults) != cfg.Faults || !slices.ContainsFunc(history.Tasks, resumed) || !slices.ContainsFunc(history.Tasks, snapshotted) {
		t.Error("the run proves nothing")
	}
}

// eventually polls until a check passes.
func eventually(ctx context.Context, t *testing.T, check func() error) {
	t.Helper()
	for err := check(); err != nil; err = check() {
		if !fleet.Sleep(ctx, 50*time.Millisecond) {
			t.Fatal(fmt.Errorf("gave up waiting: %w", err))
		}
	}
}
