package e2e

import (
	"os"
	"os/exec"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
)

func TestDemoOnGVisor(t *testing.T) {
	if os.Getenv("REKINDLE_TEST_LARGE") == "" {
		t.Skip("TestInstalled runs the demo already: run `make test-outages`")
	}
	vmtest.NeedGVisor(t)
	demo := exec.CommandContext(rig.Context(t), rig.Program(t), "demo", "--driver", "gvisor", "--reports", t.TempDir())
	rig.Contains(t, rig.Capture(t, demo).OK(t), "no snapshots", "grows to", "out of memory", "All checks passed")
}
