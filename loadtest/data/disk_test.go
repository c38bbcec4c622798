package data

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

const smallDiskMiB = 384

// floodScript's first attempt writes, and prints, while the host's disk is full.
const floodScript = `
	if [ "$REKINDLE_ATTEMPT" = 1 ]; then
		echo before > note
		rekindle checkpoint ready
		$GATE
	fi
	seq 20000
	wget -q -O data "$DATA"
	rekindle checkpoint written`

// TestAFullDiskLosesNothing fills the one disk of NATS, Redis and the runner.
func TestAFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	dir, gate, content := smallDisk(t), newGate(t), noise(2*mib)
	f := &fleet{Daemon: rig.Dev(t, filepath.Join(dir, "dev"), "--max-vms", "1", "--allow-net", "127.0.0.1/32")}
	f.client = f.Client(t)
	image := busybox(t)
	f.submit(t, schemas.Task{
		ID: "running", Image: image, Command: shell(floodScript), Retries: new(0),
		Network: hostOnly, Env: map[string]string{"GATE": gate.command, "DATA": serveBytes(t, content)},
	})
	open := gate.await(t, f, "running")
	f.submit(t, schemas.Task{ID: "waiting", Image: image, Command: shell("true")})

	ballast := fill(t, dir)
	rig.Contains(t, f.CLI(t, "run", "-d", "--id", "refused", image).Stderr, "the disk is full")
	open()
	rig.Eventually(t, "NATS has failed to write", func() bool { return strings.Contains(f.Log(), "no space left") })
	time.Sleep(3 * time.Second) // whether Redis and the VM fail too depends on which blocks come free
	must(t, os.Remove(ballast))

	for _, id := range []string{"running", "waiting"} {
		if s, err := f.client.Wait(rig.Context(t), id); err != nil || s.State != schemas.StateSucceeded {
			t.Fatalf("%v\n%s", err, f.describe(t, id))
		}
	}
	if f.read(t, "running", "/workspace/note") != "before\n" || f.read(t, "running", "/workspace/data") != string(content) {
		t.Error("the task's files are damaged")
	}
	f.submit(t, schemas.Task{ID: "refused", Image: image, Queue: "unserved"})
}

// smallDisk mounts a disk that only the calling goroutine and its child processes see.
func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	ownMounts(t)
	must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm", smallDiskMiB)))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// ownMounts gives the calling goroutine a mount namespace, until the test ends.
// Its thread then has to live on: other tests' daemons may have it as their parent.
func ownMounts(t *testing.T) {
	runtime.LockOSThread()
	shared, err1 := os.Open("/proc/thread-self/ns/mnt")
	cwd, err2 := os.Getwd()
	must(t, errors.Join(err1, err2))
	t.Cleanup(func() {
		must(t, shared.Close())
		runtime.UnlockOSThread()
	})
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		t.Skipf("a full disk needs root, to mount a small one: %v", err)
	}
	t.Cleanup(func() { must(t, errors.Join(unix.Setns(int(shared.Fd()), unix.CLONE_NEWNS), unix.Chdir(cwd))) })
}

// fill takes every free block of a disk, and returns the file that holds them.
func fill(t *testing.T, dir string) string {
	ballast, err := os.Create(filepath.Join(dir, "ballast"))
	must(t, err)
	for n, zeros := 0, make([]byte, mib); err == nil && n <= smallDiskMiB; n++ {
		_, err = ballast.Write(zeros)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
	must(t, ballast.Close())
	return ballast.Name()
}
