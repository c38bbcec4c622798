package backup

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestProcessesMoveToAFleetAndBack(t *testing.T) {
	stores := rig.FleetStores(t, "test-backup").StoreFlags()
	first, last, archives := t.TempDir(), t.TempDir(), t.TempDir()
	counters, key := rig.NewCounters(t), filepath.Join(first, "key")
	// The counter's own checkpoints are newer than its snapshots, so another task shows those.
	continues := func(d *rig.Daemon, attempt int) {
		t.Helper()
		rig.Eventually(t, "the task has a snapshot of its own", func() bool {
			s := must(d.Client(t).Status(rig.Context(t), "memory"))
			return len(s.Attempts) == attempt && s.Snapshot != nil && s.Snapshot.Seq > s.Attempts[attempt-1].Snapshot
		})
		if a := must(d.Client(t).Status(rig.Context(t), "memory")).Attempts[attempt-1]; attempt > 1 && a.BeganWith != schemas.Origin("snapshot") {
			t.Errorf("attempt %d began with %s: %s", attempt, a.BeganWith, a.Fallback)
		}
		if logs := d.CLI(t, "logs", "memory").OK(t); strings.Count(logs, "begun") != 1 {
			t.Errorf("the task has printed %q", logs)
		}
		rig.Contains(t, d.CLI(t, "sandbox", "exec", "asleep", "ps").OK(t), "sleep 7000")
		d.CLI(t, "sandbox", "sleep", "asleep").OK(t)
		counters.AwaitStep(t, d, "counter")
	}

	dev := rig.Dev(t, first, counters.AllowNet)
	populate(t, dev, counters)
	dev.CLI(t, "run", "-d", "--id", "memory", "-m", "64MiB", "--snapshot-every", "5s", "named:box", "sh", "-c", "echo begun; while sleep 1; do date > now; done").OK(t)
	rig.Eventually(t, "the task has begun", func() bool { return dev.CLI(t, "logs", "memory").OK(t) != "" })
	continues(dev, 1)
	rekindle(t, "backup", "--dir", first, filepath.Join(archives, "dev")).OK(t)
	dev.Kill(t)

	stores = append(stores, "--key-file", key)
	rekindle(t, slices.Concat([]string{"restore", filepath.Join(archives, "dev")}, stores)...).OK(t)
	server := rig.Start(t, exec.Command(rig.Program(t), slices.Concat([]string{"server", "--listen", "127.0.0.1:0"}, stores)...))
	runner := rig.Start(t, exec.Command(rig.Program(t), slices.Concat([]string{"runner", counters.AllowNet}, rig.RunnerFlags(t, t.TempDir()), stores)...))
	continues(server, 2)
	steps := counters.Step(t, server, "counter")
	rekindle(t, slices.Concat([]string{"backup", filepath.Join(archives, "fleet")}, stores)...).OK(t)
	counters.AwaitStep(t, server, "counter")
	if strings.Contains(server.Log()+runner.Log(), "level=ERROR") {
		t.Error("the fleet has found fault with the stores")
	}
	runner.Kill(t)
	server.Kill(t)

	rekindle(t, "restore", "--dir", last, "--key-file", key, filepath.Join(archives, "fleet")).OK(t)
	dev = rig.Dev(t, last, counters.AllowNet)
	continues(dev, 3)
	verify(t, dev, counters, steps)
}
