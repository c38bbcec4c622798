package backup

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/archive"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

const secret = "the-value-of-a-secret"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func rekindle(t *testing.T, args ...string) rig.Result {
	t.Helper()
	return rig.Capture(t, exec.CommandContext(rig.Context(t), rig.Program(t), args...))
}

func refused(t *testing.T, r rig.Result, why string) {
	t.Helper()
	if rig.Contains(t, r.Stderr, why); r.Code != 1 {
		t.Errorf("the exit code is %d", r.Code)
	}
}

func file(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// unpack returns all that an archive holds.
func unpack(t *testing.T, file []byte) (plain []byte) {
	t.Helper()
	must(0, archive.Read(io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file))), func(e archive.Entry) error {
		plain = append(plain, bytes.Join(e.Fields, nil)...)
		return nil
	}))
	return plain
}

// populate leaves one of everything. No image is at its path afterwards, so the stores must hold it.
func populate(t *testing.T, d *rig.Daemon, counters *rig.Counters) {
	image := imagetest.Archive(t, rig.Busybox(t))
	d.CLI(t, "image", "set", "box", "docker-archive:"+image).OK(t)
	must(0, os.Remove(image))
	d.CLI(t, "secret", "set", "KEY", "--expose", "--from-file", file(t, "value", secret)).OK(t)
	counters.Start(t, d, "counter", "named:box")
	d.CLI(t, "run", "-d", "--id", "next", "--after", "counter", "-m", "64MiB", "--secret", "KEY", "--file", file(t, "upload", "uploaded\n"),
		"named:box", "sh", "-c", `cat upload; echo "$KEY" | tr a-z A-Z`).OK(t)
	d.CLI(t, "schedule", "set", "yearly", file(t, "task.yaml", "image: named:box"), "--cron", "0 0 29 2 *").OK(t)
	d.CLI(t, "sandbox", "create", "--id", "asleep", "-m", "64MiB", "named:box").OK(t)
	d.CLI(t, "sandbox", "exec", "asleep", "sh", "-c", "echo kept > note; setsid sleep 7000 >/dev/null 2>&1 &").OK(t)
	d.CLI(t, "sandbox", "sleep", "asleep").OK(t)
	counters.AwaitStep(t, d, "counter")
}

// verify checks what populate has left, of which the counter had made so many steps before the backup began.
func verify(t *testing.T, d *rig.Daemon, counters *rig.Counters, steps int) {
	if got := counters.Step(t, d, "counter"); got < steps {
		t.Errorf("the counter is back at step %d of %d", got, steps)
	}
	rig.Contains(t, d.CLI(t, "sandbox", "exec", "asleep", "cat", "note").OK(t), "kept\n")
	rig.Contains(t, d.CLI(t, "schedule", "ls").OK(t), "yearly")
	counters.AwaitStep(t, d, "counter")
	counters.Finish(t, d, "counter")
	d.CLI(t, "wait", "next").OK(t)
	rig.Contains(t, d.CLI(t, "logs", "next").OK(t), "uploaded\n"+strings.ToUpper(secret)+"\n")
	var seq int64
	for e, err := range d.Client(t).Events(rig.Context(t), "counter") {
		if seq++; must(e, err).Seq != seq {
			t.Fatalf("event %d has seq %d", seq, e.Seq)
		}
	}
	if strings.Contains(d.Log(), "level=ERROR") {
		t.Error("the daemon has found fault with the stores")
	}
}

func TestDevIsRestoredInAnotherFolder(t *testing.T) {
	from, to, saved := t.TempDir(), filepath.Join(t.TempDir(), "new"), filepath.Join(t.TempDir(), "archive")
	counters, key := rig.NewCounters(t), filepath.Join(from, "key")
	refused(t, rekindle(t, "backup", "--dir", from, saved), "holds no stores")
	dev := rig.QuickDev(t, from, counters.AllowNet, "--lease", "3s")
	populate(t, dev, counters)
	steps := counters.Step(t, dev, "counter")
	rig.Contains(t, rekindle(t, "backup", "--dir", from, saved).Stderr, "keep "+key)
	refused(t, rekindle(t, "backup", "--dir", from, saved), "exists")
	counters.AwaitStep(t, dev, "counter")
	dev.Kill(t)

	// The stores of a daemon that has stopped can be copied too.
	whole := []byte(rekindle(t, "backup", "--dir", from, "-").OK(t))
	rekindle(t, "restore", "--check", file(t, "whole", string(whole))).OK(t)
	if plain := unpack(t, whole); bytes.Contains(plain, bytes.TrimSpace(must(os.ReadFile(key)))) || bytes.Contains(plain, []byte(secret)) || !bytes.Contains(plain, []byte("yearly")) {
		t.Error("the archive holds the key or a secret, or cannot be searched")
	}
	flipped := slices.Clone(whole)
	flipped[len(whole)/2] ^= 1
	for _, damaged := range [][]byte{flipped, whole[:len(whole)-1], nil} {
		refused(t, rekindle(t, "restore", "--dir", to, file(t, "damaged", string(damaged))), "damaged")
	}
	if _, err := os.Stat(to); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a damaged archive has left a folder (%v)", err)
	}
	refused(t, rekindle(t, "restore", "--dir", from, saved), "not empty")

	rekindle(t, "restore", "--dir", to, "--key-file", key, saved).OK(t)
	verify(t, rig.QuickDev(t, to, counters.AllowNet), counters, steps)
}
