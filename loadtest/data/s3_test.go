package data

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint/s3store/s3test"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// s3Script replaces its first checkpoint's objects, and then outgrows 32 MiB.
const s3Script = `
	if [ ! -e /run/rekindle/state ]; then
		head -c 2000000 /dev/urandom > data
		rekindle checkpoint first
		wget -q -O data "$DATA"
		rekindle checkpoint second
		echo unsaved > data
		dd if=/dev/zero of=/dev/null bs=40M
	fi
	cp data copy
	cat /run/rekindle/state`

func TestChunksInS3(t *testing.T) {
	t.Parallel()
	s3, content := s3test.Start(t), noise(3*mib)
	f := startFleet(t, append(s3test.Env(), "REKINDLE_CHUNKS_URL="+s3.URL(s3test.Bucket+"/fleet"))...)
	image := imagetest.Layout(t, rig.Busybox(t))
	f.startQuickRunner(t, "--local-images", image) // an upload would outlive the task, for others to use
	f.submit(t, schemas.Task{
		ID: "s3", Image: "oci:" + image, Command: shell(s3Script), Memory: 32 * schemas.MiB, MaxMemory: 32 * schemas.MiB,
		Network: hostOnly, Env: map[string]string{"DATA": serveBytes(t, content)},
	})

	f.finish(t, "s3", schemas.OutcomeOOM, schemas.OutcomeSucceeded)
	rig.Contains(t, f.CLI(t, "logs", "--attempt", "2", "s3").OK(t), "second")
	dest := t.TempDir()
	f.CLI(t, "cp", "s3:/workspace", dest).OK(t)
	if got, err := os.ReadFile(filepath.Join(dest, "workspace", "copy")); string(got) != string(content) {
		t.Errorf("the resumed attempt copied %d other bytes: %v", len(got), err)
	}
	rig.Contains(t, strings.Join(s3.Keys(t), "\n"), "fleet/t")

	f.CLI(t, "rm", "s3").OK(t)
	if left := s3.Keys(t); len(left) != 1 || !strings.HasPrefix(left[0], "fleet/ledger.") {
		t.Errorf("rm left %q, want only the ledger's marker", left)
	}

	// A runner that is given another store would put checkpoints where nobody looks.
	for url, name := range map[string]string{"": "JetStream", s3.URL(s3test.Bucket + "/other"): "s3://chunks/other/"} {
		stray := exec.CommandContext(rig.Context(t), rig.Program(t), append([]string{"runner", "--chunks-url", url}, rig.RunnerFlags(t, t.TempDir())...)...)
		stray.Env = f.env
		rig.Contains(t, rig.Capture(t, stray).Stderr, "keeps its files in s3://chunks/fleet/, not in "+name)
	}
}
