package compat

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

var version = flag.String("write", "", "add this `version`'s data folder to testdata")

func TestWriteFixture(t *testing.T) {
	if *version == "" {
		t.Skip("it writes to testdata, before a release: pass -write VERSION")
	}
	archive := filepath.Join("testdata", *version+".tar.gz")
	if _, err := os.Stat(archive); err == nil {
		t.Fatalf("%s exists, and a fixture never changes", archive)
	}
	// The runner cannot read the image, so the CLI uploads it, and the folder holds all that its tasks need.
	dir, image := t.TempDir(), tinyImage(t)
	dev := rig.Dev(t, dir, "--name", "fixture", "--storage", "1GiB", "--local-images", "/usr")
	dev.CLI(t, "run", "--id", "finished", "--tag", "kind=old", "-m", "32MiB", image, "/task", "finish").OK(t)
	dev.CLI(t, "run", "--id", "drained", "-d", "-m", "32MiB", image, "/task").OK(t)
	dev.CLI(t, "sandbox", "create", "--id", "asleep", "-m", "32MiB", image).OK(t)
	put := dev.Command(t, "sandbox", "cp", "-", "asleep:kept")
	put.Stdin = strings.NewReader("a sandbox's file\n")
	rig.Capture(t, put).OK(t)
	rig.Eventually(t, "the task has checkpointed", func() bool { return dev.CLI(t, "logs", "drained").OK(t) == "waiting\n" })
	dev.Stop(t)

	// The other folders are caches, which depend on the host and the build.
	rig.Capture(t, exec.Command("tar", "-czf", archive, "-C", dir, "--exclude", "redis.log", "--numeric-owner", "--sort=name", "nats", "redis")).OK(t)
}

func tinyImage(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "task")
	rig.Capture(t, exec.Command("gcc", "-Os", "-s", "-static", "-nostdlib", "-fno-stack-protector", "-o", path, "testdata/task.c")).OK(t)
	program, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	layer := imagetest.Tar(t, imagetest.Executable("task", string(program)), imagetest.File("deleted", "a deleted file is back\n"))
	return "docker-archive:" + imagetest.Archive(t, imagetest.Build(t, v1.Config{}, layer))
}
