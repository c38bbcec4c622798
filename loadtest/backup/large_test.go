package backup

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// installation is a server in the test's process, on stores that the program can reach too.
type installation struct {
	apitest.Server
	*jobstest.Stores
}

func install(t *testing.T) installation {
	if os.Getenv("REKINDLE_TEST_LARGE") == "" {
		t.Skip("it takes minutes: run `make test-backup`")
	}
	stores := jobstest.Start(t)
	b := jobstest.Connect(t, stores.Config(t))
	jobstest.Background(t, func(ctx context.Context) error { return b.Serve(ctx, jobs.Upkeep{}) })
	return installation{apitest.Server{Backend: b, Service: jobs.NewService(b)}, stores}
}

func (in installation) upload(t *testing.T, size int64) {
	_, _, err := in.Service.PutBlob(t.Context(), "ann", io.LimitReader(rand.Reader, size))
	must(0, err)
}

func (in installation) submit(t *testing.T, id, owner string) error {
	_, _, err := in.Service.Submit(t.Context(), schemas.Task{ID: id, Owner: owner, Image: "app"}, "")
	return err
}

func command(t *testing.T, stores *jobstest.Stores, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), rig.Program(t), append(args, "--nats-url", stores.NATS.URL, "--redis-url", stores.Redis.URL)...)
}

// measure runs a command, and returns the most anonymous memory that it was seen to hold.
func measure(t *testing.T, what string, cmd *exec.Cmd) (peak schemas.Size) {
	began, done := time.Now(), make(chan error)
	cmd.Stderr = t.Output()
	must(0, cmd.Start())
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case err := <-done:
			t.Logf("%s took %s and %s of memory", what, time.Since(began).Round(100*time.Millisecond), must(peak, err))
			return peak
		case <-time.After(20 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // it may just have ended
			_, rest, _ := strings.Cut(string(status), "RssAnon:")
			var kib int64
			_, _ = fmt.Sscan(rest, &kib)
			peak = max(peak, schemas.Size(kib<<10))
		}
	}
}

func TestMemoryDoesNotGrowWithTheStores(t *testing.T) {
	in, tasks := install(t), 0
	var backups, restores []schemas.Size
	for _, more := range []struct{ tasks, mebibytes int }{{5_000, 128}, {35_000, 896}} {
		var submitting errgroup.Group
		submitting.SetLimit(64)
		for i := range more.tasks {
			submitting.Go(func() error { return in.submit(t, "", fmt.Sprint("owner", i%100)) })
		}
		must(0, submitting.Wait())
		tasks += more.tasks
		in.upload(t, int64(more.mebibytes)<<20)

		saved, redis, empty := filepath.Join(t.TempDir(), "archive"), jobstest.Client(in.Redis), jobstest.Start(t)
		must(redis.ConfigResetStat(t.Context()).Result())
		backups = append(backups, measure(t, fmt.Sprint("a backup of ", tasks, " tasks"), command(t, in.Stores, "backup", saved)))
		for line := range strings.Lines(must(redis.Info(t.Context(), "latencystats").Result())) {
			if strings.Contains(line, "scan:") {
				t.Log(strings.TrimSpace(line))
			}
		}
		restores = append(restores, measure(t, fmt.Sprint("a restore of ", schemas.Size(must(os.Stat(saved)).Size())), command(t, empty, "restore", saved)))
		if stats := must(jobstest.Connect(t, empty.Config(t)).Ledger.Stats(t.Context())); stats.Tasks[schemas.StateQueued] != int64(tasks) {
			t.Errorf("restored %v", stats.Tasks)
		}
	}
	if backups[1] > 2*backups[0] || restores[1] > 2*restores[0] {
		t.Errorf("for eight times the data, backups took %v and restores %v", backups, restores)
	}
}

func TestDeletionsResumeWhenABackupIsKilled(t *testing.T) {
	in := install(t)
	in.upload(t, 32<<20)
	must(0, in.submit(t, "job", "ann"))
	attempt := in.Claim(t, "job")
	attempt.Checkpoint("1", apitest.File{Path: "/work", Content: "work"})
	attempt.Succeed("")
	objects := func() int { return len(must(object.List(t.Context(), in.Backend.Chunks, "t.job."))) }

	backup := command(t, in.Stores, "backup", "-")
	out := must(backup.StdoutPipe())
	must(0, backup.Start())
	must(io.CopyN(io.Discard, out, 1<<20)) // it then blocks among the objects
	if must(0, in.Service.Remove(t.Context(), "job")); objects() == 0 {
		t.Error("objects were deleted during the backup")
	}
	must(0, backup.Process.Kill())
	_, killed := backup.Wait(), time.Now()
	refused(t, rig.Capture(t, command(t, in.Stores, "backup", "-")), "another backup is under way")
	rig.Eventually(t, "the objects are deleted", func() bool { return objects() == 0 })
	t.Logf("they were deleted %s after the kill", time.Since(killed).Round(time.Second))
	rig.Capture(t, command(t, in.Stores, "backup", filepath.Join(t.TempDir(), "archive"))).OK(t)
}
