package vm_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

const (
	memoryLimit = 32 * mib
	// hog fills a buffer of twice the limit.
	hog = "dd if=/dev/zero of=/dev/null bs=64M count=1"
	// starve never asks for much, but leaves ever less room for the programs it runs.
	starve = `exec 3>/dev/shm/x; rm /dev/shm/x; dd if=/dev/zero bs=1M count=28 >&3
		while :; do head -c 200000 /dev/zero >&3; rekindle progress 0 0 2>&-; done`
)

func TestLimits(t *testing.T) {
	t.Parallel()
	box := boot(t, vm.Config{Memory: memoryLimit, Disk: 96 * mib})
	t.Run("OOM", func(t *testing.T) { testOOM(t, box) })
	t.Run("peak", func(t *testing.T) {
		got := run(t, box, script("dd if=/dev/zero of=/dev/null bs=16M count=1"))
		if got.Code != 0 || got.PeakMemory < 15*mib || got.PeakMemory > 20*mib {
			t.Errorf("a buffer of 16 MiB gave %+v", got.Exit)
		}
	})
	t.Run("course", func(t *testing.T) {
		var highest int64
		cmd := script("dd if=/dev/zero of=/dev/shm/x bs=1M count=8; sleep 1.5; rm /dev/shm/x")
		cmd.Hooks.Memory = func(held int64) { highest = max(highest, held) }
		if run(t, box, cmd); highest < 8*mib || highest > 12*mib {
			t.Errorf("8 MiB of shared memory was reported as %d bytes", highest)
		}
	})
	t.Run("big file and full disk", func(t *testing.T) {
		cmd := script("dd if=/dev/zero of=/tmp/big bs=1M; stat -c %s /tmp/big; rekindle checkpoint full; rm /tmp/big")
		cmd.OOMGroup, cmd.Hooks = true, new(chain).hooks(t, box)
		got := run(t, box, cmd)
		if got.Code != 0 || got.OOM || !strings.Contains(got.stderr, "No space left") || strings.Contains(got.stderr, "rekindle") {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("too many processes", func(t *testing.T) {
		got := run(t, box, script("echo first; for i in $(seq 1000); do sleep 1000 & done"))
		if got.stdout != "first\n" || !strings.Contains(got.stderr, "fork") {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("fork bomb", func(t *testing.T) {
		refused := make(firstWrite, 1)
		cmd := script("bomb() { bomb | bomb & sleep 1000; }; echo first; bomb")
		cmd.OOMGroup, cmd.Stderr = true, refused
		process := started(t, box, cmd)
		select {
		case <-refused:
		case <-ended(t, process):
		}
		must(t, process.Signal(testContext(t), syscall.SIGKILL))
		if exit, err := process.Wait(testContext(t)); err != nil || exit.Code != 137 {
			t.Errorf("got %+v, %v", exit, err)
		}
	})
	t.Run("busy processes", func(t *testing.T) {
		process := started(t, box, script("for i in 1 2 3 4 5 6 7 8; do { while :; do :; done; } & done; echo busy; wait"))
		must(t, box.Changes(testContext(t), io.Discard))
		must(t, process.Signal(testContext(t), syscall.SIGKILL))
		if exit, err := process.Wait(testContext(t)); err != nil || exit.Code != 137 || exit.OOM {
			t.Errorf("got %+v, %v", exit, err)
		}
	})
	t.Run("failed save thaws", func(t *testing.T) { testFailedSave(t, box) })
	t.Run("reboot", func(t *testing.T) { wantHalt(t, box, "reboot -f") })
}

func testOOM(t *testing.T, box *vm.VM) {
	for _, c := range []struct {
		name, script string
		group        bool
		code         int
		stdout       string
		calls        []string
	}{
		{"main, whole task", "exec " + hog, true, 137, "", nil},
		{"child, whole task", hog + "; sleep 1000", true, 137, "", nil},
		{"main, alone", "exec " + hog, false, 137, "", nil},
		{"child, alone", hog + "; echo $?", false, 0, "137\n", []string{"child OOM"}},
		{"shared memory", "exec 3>/dev/shm/x; rm /dev/shm/x; cat /dev/zero >&3; sleep 1000", true, 137, "", nil},
		{"no room for its code", starve, true, 137, "", nil},
	} {
		var calls recorder
		cmd := script("echo last words; " + c.script)
		cmd.OOMGroup, cmd.Hooks.ChildOOM = c.group, calls.hooks().ChildOOM
		got := run(t, box, cmd)
		if got.Code != c.code || got.OOM != (c.code == 137) || got.stdout != "last words\n"+c.stdout || got.PeakMemory < memoryLimit*8/10 {
			t.Errorf("%s: got %+v", c.name, got)
		}
		calls.want(t, c.calls...)
	}
	must(t, box.Changes(testContext(t), io.Discard))

	t.Run("reported while the command lives", func(t *testing.T) {
		reported := make(chan struct{})
		cmd := script(hog + "; echo on; sleep 1000")
		cmd.Hooks.ChildOOM = func() { close(reported) }
		process := started(t, box, cmd)
		select {
		case <-reported:
		case <-testContext(t).Done():
			t.Fatal("no report")
		}
		must(t, process.Signal(testContext(t), syscall.SIGKILL))
		if exit, err := process.Wait(testContext(t)); err != nil || exit.OOM {
			t.Errorf("got %+v, %v", exit, err)
		}
	})
}

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) { return 0, w.err }

func testFailedSave(t *testing.T, box *vm.VM) {
	process := started(t, box, script("trap 'exit 0' TERM; yes | head -c 2000000 >data; sleep 1000 & echo ready; wait"))
	full := errors.New("the spool is full")
	if err := box.Changes(testContext(t), failingWriter{full}); !errors.Is(err, full) {
		t.Errorf("got %v, want %v", err, full)
	}
	must(t, process.Signal(testContext(t), syscall.SIGTERM))
	if exit, err := process.Wait(testContext(t)); err != nil || exit.Code != 0 {
		t.Errorf("got %+v, %v", exit, err)
	}
	var again bytes.Buffer
	must(t, box.Changes(testContext(t), &again))
	if !bytes.Contains(again.Bytes(), []byte("y\ny\ny\n")) {
		t.Errorf("the next %d bytes of changes lack the file", again.Len())
	}
}

// wantHalt checks that a script ends the VM, and that every call then says so.
func wantHalt(t *testing.T, box *vm.VM, text string) {
	t.Helper()
	process, err := box.Run(testContext(t), script(text))
	if err == nil {
		_, err = process.Wait(testContext(t))
	}
	for _, err := range []error{err, box.Changes(testContext(t), io.Discard)} {
		if lost, ok := errors.AsType[*vm.LostError](err); !ok || lost.Cause != driver.Halted {
			t.Errorf("got %v, want a LostError for a halt", err)
		}
	}
}

// ended returns a channel that is closed when a wait for the process is over.
func ended(t *testing.T, process *vm.Process) <-chan struct{} {
	ctx, cancel := context.WithCancel(testContext(t))
	go func() {
		defer cancel()
		_, _ = process.Wait(ctx)
	}()
	return ctx.Done()
}
