package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

// counter appends one line for each step, and stops after two steps in each of
// its first two attempts. The line that it adds then is in no checkpoint.
const counter = `
	n=$(cat /run/rekindle/state 2>/dev/null || echo 0)
	while [ "$n" -lt 6 ]; do
		n=$((n + 1))
		echo "$n" >> steps
		rekindle checkpoint "$n" || exit
		if [ "$n" = $((REKINDLE_ATTEMPT * 2)) ] && [ "$n" -lt 6 ]; then
			echo unsaved >> steps; rekindle progress "$n" 6; sleep 600
		fi
	done`

func TestDevResumesAfterKillAndAfterDrain(t *testing.T) {
	t.Parallel()
	// Deeper than a socket's path may be, and with what a command line could trip on.
	dir := filepath.Join(t.TempDir(), strings.Repeat("deep, ", 20))
	dev := rig.Dev(t, dir, "--lease", "5s")
	dev.CLI(t, "run", "-d", "--id", "count", "--retries", "0", "--snapshot-every", "off", busybox(t), "sh", "-c", counter).OK(t)
	reach := func(step int64) {
		rig.Eventually(t, "the task is asleep", func() bool {
			p := status(t, dev, "count").Progress
			return p != nil && p.Done == step
		})
	}

	reach(2)
	second := rig.Capture(t, exec.Command(rig.Program(t), "dev", "--dir", dir))
	rig.Contains(t, second.Stderr, "another rekindle is using")
	if len(dev.Monitors()) == 0 {
		t.Fatalf("no VM among %v", dev.Descendants())
	}
	dev.Kill(t) // which also checks that they all die

	dev = rig.Dev(t, dir, "--lease", "5s")
	reach(4)
	killRedis(t, dev)
	dev.Stop(t)

	dev = rig.Dev(t, dir)
	dev.CLI(t, "wait", "count").OK(t)
	if got := dev.CLI(t, "cp", "count:/workspace/steps", "-").OK(t); got != "1\n2\n3\n4\n5\n6\n" {
		t.Errorf("steps are %q", got)
	}
	s := status(t, dev, "count")
	if outcomes(s) != "lost drained succeeded" || s.Attempts[1].ResumedFrom != 2 || s.Attempts[2].ResumedFrom != 4 {
		t.Errorf("attempts are %+v", s.Attempts)
	}
	dev.Stop(t)
	if left, _ := filepath.Glob(filepath.Join(dir, "vms", "vm-*")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

// killRedis kills the Redis that dev supervises, which must then come back.
func killRedis(t *testing.T, dev *rig.Daemon) {
	for pid, name := range dev.Descendants() {
		if name == "redis-server" {
			if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			rig.Eventually(t, "dev has noticed", func() bool { return strings.Contains(dev.Log(), "starting Redis again") })
			return
		}
	}
	t.Fatal("dev has no redis-server")
}
