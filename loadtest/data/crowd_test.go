package data

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestACrowdOfSandboxesFillsItsMemoryUnderACap(t *testing.T) {
	if !large {
		t.Skip("it takes minutes; run make test-sizes")
	}
	fillCrowd(t, 2<<30, 20)
}

func TestAWholeHostOfSandboxesFillsItsMemoryUnderACap(t *testing.T) {
	if os.Getenv("REKINDLE_TEST_CROWD") == "" {
		t.Skip("it takes 14 GiB and a quarter of an hour; run make test-crowd")
	}
	fillCrowd(t, 14<<30, 270)
}

// fillCrowd creates sandboxes that fit only while they are idle, and has them all fill their memory at once.
// The runner has default settings, and takes its cgroup's limit for the size of its host.
func fillCrowd(t *testing.T, limit, sandboxes int) {
	const guest, evicted = 128 * schemas.MiB, "its runner needed the memory"
	ctx := t.Context()
	var d *rig.Daemon
	group := underCap(t, limit, func() { d = rig.Dev(t, t.TempDir()) })
	api, image := d.Client(t), busybox(t)

	var boxes []*client.Sandbox
	for range sandboxes {
		rig.Eventually(t, "the last ones rest, and leave room for another", func() bool {
			status, err := api.CreateSandbox(ctx, schemas.SandboxSpec{Image: image, Memory: guest, IdleTimeout: schemas.Duration(time.Hour)})
			if errors.Is(err, client.ErrNoRoom) {
				return false
			}
			must(t, err)
			boxes = append(boxes, api.Sandbox(status.ID))
			return true
		})
	}
	if strings.Contains(d.Log(), evicted) {
		t.Fatal("some were put to sleep to let the others in")
	}
	t.Logf("%d sandboxes are idle in %s", len(boxes), schemas.Size(limit))

	// Half of them fill their memory in a call, and the rest by themselves.
	// A freeze cuts a read of /dev/urandom short, as any stop does, so the seed takes head and not dd.
	const fill = "head -c 65536 /dev/urandom >/dev/shm/seed; for i in $(seq 1600); do echo /dev/shm/seed; done | xargs cat >/dev/shm/full; touch /dev/shm/done"
	var all errgroup.Group
	for i, box := range boxes {
		script := []string{fill, "(sleep 10; " + fill + ") >/dev/null 2>&1 &"}[i%2]
		all.Go(func() error { return run(t, box, script) })
	}
	must(t, all.Wait())
	time.Sleep(20 * time.Second)
	for _, box := range boxes {
		all.Go(func() error {
			return run(t, box, "until [ -e /dev/shm/done ]; do sleep 1; done; ls -l /dev/shm; [ $(stat -c %s /dev/shm/full) = 104857600 ]")
		})
	}
	must(t, all.Wait())

	log := d.Log()
	slept := strings.Count(log, evicted)
	t.Logf("filling them took %d sleeps and %d pauses", slept, strings.Count(log, "until its runner has room"))
	if slept == 0 || strings.Contains(log, "outcome=oom") || strings.Contains(log, "outcome=lost") {
		t.Error("none has slept, or one was lost")
	}
	failures, err := os.ReadFile(filepath.Join(group, "memory.oom_control"))
	must(t, err)
	rig.Contains(t, string(failures), "oom_kill 0\n")
}

func run(t *testing.T, box *client.Sandbox, script string) error {
	command := schemas.Exec{Command: shell(script), Timeout: schemas.Duration(time.Hour)}
	result, err := box.Exec(t.Context(), command)
	for tries := 0; tries < 20 && errors.Is(err, client.ErrNoRoom); tries++ { // each wake has waited for room
		t.Log("repeating a call:", err)
		result, err = box.Exec(t.Context(), command)
	}
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("sandbox %s: %+v", box.ID(), result)
	}
	return err
}

// underCap calls start in a new cgroup, where its children stay.
func underCap(t *testing.T, limit int, start func()) (group string) {
	table, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	own := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(table)
	if own == nil || os.Geteuid() != 0 {
		t.Skip("the cap needs root and cgroup v1")
	}
	parent := filepath.Join("/sys/fs/cgroup/memory", string(own[1]))
	group, err = os.MkdirTemp(parent, "cap")
	must(t, err)
	t.Cleanup(func() {
		vms, _ := filepath.Glob(filepath.Join(group, "rekindle-*")) // the pattern is valid
		for _, dir := range append(vms, group) {
			rig.Eventually(t, dir+" is removed", func() bool { return os.Remove(dir) == nil })
		}
	})
	write := func(dir, file string, value int) {
		must(t, os.WriteFile(filepath.Join(dir, file), fmt.Append(nil, value), 0o644))
	}
	write(group, "memory.swappiness", 0)
	write(group, "memory.limit_in_bytes", limit)
	write(group, "cgroup.procs", os.Getpid())
	defer write(parent, "cgroup.procs", os.Getpid())
	start()
	return group
}
