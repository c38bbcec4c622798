package sandboxes

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestProcessesLastThroughARestartOfEverything(t *testing.T) {
	t.Parallel()
	dir, secrets := t.TempDir(), t.TempDir()
	setSecret := func(value string) {
		check(t, os.MkdirAll(filepath.Join(secrets, "default"), 0o700))
		check(t, os.WriteFile(filepath.Join(secrets, "default", "KEY"), []byte(value), 0o600))
	}
	setSecret("the-first-value")
	dev := rig.Dev(t, dir, "--secrets-dir", secrets)
	dev.CLI(t, "sandbox", "create", "--id", "a", "--memory", "64MiB", "--secret", "KEY", "oci:"+imagetest.Layout(t, rig.Busybox(t))).OK(t)
	b := open(t, dev, "a")
	terminal := b.start(schemas.Exec{Command: []string{"sh", "-c", `n=42; echo begun; read -r word; echo "$word $n $KEY"`}, Terminal: &schemas.Terminal{Rows: 24, Cols: 80}})
	ended, limited := b.start(shell("echo over; exit 3")), shell("sleep 600")
	limited.Timeout = schemas.Duration(10 * time.Second)
	timed := b.start(limited)
	b.sh("setsid sleep 700 >/dev/null 2>&1 &")
	b.awaitSleeper("700", true)

	dev.CLI(t, "sandbox", "sleep", "a").OK(t)
	equal(t, b.await(schemas.SandboxSleeping).Message, "it was put to sleep")
	dev.AwaitNoVM(t)
	dev.Stop(t)
	setSecret("the-second-value")
	dev = rig.Dev(t, dir, "--secrets-dir", secrets)
	b = open(t, dev, "a")

	attach := func(process, input string) (string, schemas.Exit) {
		var output strings.Builder
		exit, err := b.Attach(rig.Context(t), process, client.Streams{Stdin: strings.NewReader(input), Stdout: &output})
		check(t, err)
		return output.String(), exit
	}
	shown, _ := attach(terminal, "hello\n")
	rig.Contains(t, shown, "begun\r\n", "hello 42 ***\r\n")
	output, exit := attach(ended, "")
	equal(t, output, "over\n")
	equal(t, exit.ExitCode, 3)
	equal(t, b.sh(`echo "$KEY" | tr a-z A-Z; echo "$KEY"`), "THE-SECOND-VALUE\n***\n")
	rig.Contains(t, b.sh("ps -o args"), "sleep 700")
	rig.Contains(t, b.await(schemas.SandboxRunning).Message, "secret KEY has changed")
	_, exit = attach(timed, "")
	equal(t, exit.TimedOut, true)
}

func TestACloneCanSleepOnceItsTemplateIsGone(t *testing.T) {
	if !large {
		t.Skip("it boots two emulated VMs: run `make test-sandboxes-large`")
	}
	t.Parallel()
	templates, image := filepath.Join(t.TempDir(), "templates"), "oci:"+imagetest.Layout(t, rig.Busybox(t))
	dev := rig.Dev(t, t.TempDir(), "--templates", templates)
	create := func(id string) { dev.CLI(t, "sandbox", "create", "--id", id, "--memory", "64MiB", image).OK(t) }
	create("booted")
	var built []string
	rig.Eventually(t, "the template is built", func() bool {
		built, _ = filepath.Glob(filepath.Join(templates, "*MiB-*.template")) // the pattern is valid
		return len(built) > 0
	})
	create("clone")
	for _, template := range built {
		check(t, os.RemoveAll(template))
	}
	b := open(t, dev, "clone")
	b.sh("echo kept >/tmp/file")
	dev.CLI(t, "sandbox", "sleep", "clone").OK(t)
	equal(t, b.sh("cat /tmp/file"), "kept\n")
}
