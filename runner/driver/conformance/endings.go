package conformance

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

func lostAs(t *testing.T, err error, cause driver.Cause) driver.Exit {
	t.Helper()
	lost, ok := errors.AsType[*vm.LostError](err)
	if !ok || lost.Cause != cause {
		t.Fatalf("got %v, want the machine to end as %q", err, cause)
	}
	return lost.Exit
}

func (s *suite) killedMonitor(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		m := s.start(t)
		must(t, syscall.Kill(monitor(t), signal))
		if exit := m.Wait(); exit.Cause != driver.Crashed || exit.Detail == "" {
			t.Errorf("after signal %d the machine ended as %+v", signal, exit)
		}
		_, _ = io.Copy(io.Discard, m.Control()) // It must end with the monitor.
		must(t, m.Destroy())
		if exit := m.Wait(); exit.Cause != driver.Crashed {
			t.Errorf("Destroy changed the cause to %q", exit.Cause)
		}
	}
}

// hostOOM tightens the monitor's own cgroup, and has the guest use its memory.
func (s *suite) hostOOM(t *testing.T) {
	parent, err := cgroup.Parent()
	if err != nil {
		t.Skipf("a host OOM kill needs a cgroup to stage it in: %v", err)
	}
	g := s.boot(t, vm.Config{VCPUs: 1, Memory: 512 * mib, Disk: 64 * mib})
	group, err := cgroup.Of(monitor(t))
	must(t, err)
	if filepath.Dir(group.Dir) != parent.Dir || !slices.Equal(processesOf(t, group), processTree(monitor(t))) {
		t.Fatalf("the monitor has no cgroup of its own: it is in %s", group.Dir)
	}
	for _, file := range []string{"memory.swap.max", "memory.swappiness"} {
		if _, err := os.Stat(filepath.Join(group.Dir, file)); err == nil {
			must(t, os.WriteFile(filepath.Join(group.Dir, file), []byte("0"), 0o644))
		}
	}
	must(t, group.SetLimit(256*mib))
	_, _, err = g.try(t, "dd if=/dev/zero of=/dev/null bs=400M count=1")
	lostAs(t, err, driver.HostOOM)
}

func processesOf(t *testing.T, group cgroup.Group) []int {
	t.Helper()
	pids, err := group.Processes()
	must(t, err)
	return slices.Sorted(slices.Values(pids))
}

// destroy destroys a paused machine, from several goroutines, under its readers.
func (s *suite) destroy(t *testing.T) {
	m := s.start(t)
	must(t, m.Pause())
	var wg sync.WaitGroup
	wg.Go(func() {
		for buf := make([]byte, driver.MaxFrame); ; {
			if _, err := m.Link().ReadFrame(buf); err != nil {
				return
			}
		}
	})
	wg.Go(func() { _, _ = io.Copy(io.Discard, m.Control()) }) // It must return, with or without an error.
	for range 4 {
		wg.Go(func() {
			if err := m.Destroy(); err != nil {
				t.Error(err)
			}
			if left := children(os.Getpid()); len(left) > 0 {
				t.Errorf("Destroy returned before processes %v had ended", left)
			}
		})
	}
	wg.Wait()

	if exit := m.Wait(); exit.Cause != driver.Destroyed {
		t.Errorf("the machine ended as %+v", exit)
	}
	_, writeErr := m.Control().Write([]byte("x"))
	for call, err := range map[string]error{
		"Pause": m.Pause(), "Resume": m.Resume(), "Write": writeErr, "WriteFrame": m.Link().WriteFrame(make([]byte, 64)),
	} {
		if err == nil {
			t.Errorf("%s succeeded on a destroyed machine", call)
		}
	}
}

// cancelledStart cancels later and later, to land in each step of a start.
func (s *suite) cancelledStart(t *testing.T) {
	for _, drv := range []driver.Driver{s.cold, s.driver} {
		for delay := time.Duration(0); delay < 300*time.Millisecond; delay = 2*delay + time.Millisecond {
			ctx, cancel := context.WithTimeout(t.Context(), delay)
			m, err := drv.Start(ctx, smallSpec(s.rootDisk))
			cancel()
			if err == nil && delay > 0 {
				must(t, m.Destroy())
			} else if !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("a start cancelled after %v gave %v", delay, err)
			}
		}
	}
}

func (s *suite) failedStart(t *testing.T) {
	if _, err := s.driver.Start(t.Context(), smallSpec(s.rootDisk+".missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a start without its root disk gave %v", err)
	}
	for name, spoil := range map[string]func(*driver.Spec){
		"no vCPUs":  func(s *driver.Spec) { s.VCPUs = 0 },
		"no memory": func(s *driver.Spec) { s.Memory = 0 },
		"no disk":   func(s *driver.Spec) { s.Disk = 0 },
	} {
		spec := smallSpec(s.rootDisk)
		spoil(&spec)
		if m, err := s.driver.Start(t.Context(), spec); err == nil {
			t.Errorf("a machine with %s started", name)
			must(t, m.Destroy())
		}
	}
}
