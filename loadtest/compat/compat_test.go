package compat

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

func TestOldDataFolders(t *testing.T) {
	archives, _ := filepath.Glob("testdata/*.tar.gz") // the pattern is sound
	if len(archives) == 0 {
		t.Fatal("there are no fixtures")
	}
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			dir := t.TempDir()
			rig.Capture(t, exec.Command("tar", "-xzf", archive, "-C", dir, "--no-same-owner")).OK(t)
			// A century, so that no fixture expires.
			dev := rig.QuickDev(t, dir, "--retention", "876000h")
			checkResumes(t, dev)
			want(t, dev, "finished\n", "logs", "finished")
			want(t, dev, "saved note\n", "cp", "finished:/workspace/note", "-")
			want(t, dev, "finished\n", "ls", "-q", "--state", "succeeded", "--tag", "kind=old")
			want(t, dev, "a sandbox's file\n", "sandbox", "cp", "asleep:kept", "-")
			if dev.Stop(t); strings.Contains(dev.Log(), "level=ERROR") || strings.Contains(dev.Log(), "will keep trying") {
				t.Error("the daemon found fault with the folder")
			}
		})
	}
}

func checkResumes(t *testing.T, dev *rig.Daemon) {
	dev.CLI(t, "wait", "drained").OK(t)
	want(t, dev, "waiting\n", "logs", "--attempt", "1", "drained")
	// The state, the files without what came after them, and no file that was deleted.
	want(t, dev, "step 1\nsaved note\n", "logs", "--attempt", "2", "drained")
	s, err := dev.Client(t).Status(rig.Context(t), "drained")
	if err != nil || len(s.Attempts) != 2 || s.Attempts[0].Outcome != "drained" || s.Attempts[1].ResumedFrom != 1 {
		t.Errorf("attempts are %+v, error %v", s.Attempts, err)
	}
}

func want(t *testing.T, dev *rig.Daemon, output string, args ...string) {
	t.Helper()
	if got := dev.CLI(t, args...).OK(t); got != output {
		t.Errorf("%v printed %q, want %q", args, got, output)
	}
}
