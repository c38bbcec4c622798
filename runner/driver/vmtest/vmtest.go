// Package vmtest is the fixture of every test that boots a real machine.
//
// REKINDLE_TEST_DRIVER names the driver, and is auto by default. The guest's
// files come from REKINDLE_DATA_DIR, or else from the checkout's build folder.
package vmtest

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/choose"
)

// DataDir returns the folder of the guest's files.
func DataDir(t testing.TB) string {
	t.Helper()
	if dir := os.Getenv("REKINDLE_DATA_DIR"); dir != "" {
		return dir
	}
	root, ok := checkout()
	if !ok {
		t.Fatal("outside a checkout, set REKINDLE_DATA_DIR to the folder of the guest's files")
	}
	return filepath.Join(root, "build", "share", "rekindle")
}

// Guest returns the guest's files.
func Guest(t testing.TB) driver.Guest {
	t.Helper()
	guest, err := driver.GuestIn(DataDir(t))
	if err != nil {
		t.Fatal(err)
	}
	return guest
}

// Driver returns the driver under test, as Watch does.
func Driver(t testing.TB) driver.Driver {
	t.Helper()
	drv, why, err := choose.Open(t.Context(), choose.Config{
		Name:  os.Getenv("REKINDLE_TEST_DRIVER"),
		Dir:   stateDir(t),
		Guest: Guest(t),

		MayEmulate: true,
		Templates:  TemplateDir(),
		Log:        slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(drv.Wait) // A template that is finished serves every later test.
	t.Log("driver:", why)
	return Watch(t, drv)
}

// stateDir is shared by a checkout's tests, so that the first to probe the
// drivers does it for all.
func stateDir(t testing.TB) string {
	if root, ok := checkout(); ok {
		return filepath.Join(root, "build", "vmtest")
	}
	return t.TempDir()
}

// TemplateDir is the folder of templates that a checkout's tests share, so that
// each is built once. Outside a checkout it is empty, which means the default.
func TemplateDir() string {
	if root, ok := checkout(); ok {
		return filepath.Join(root, "build", "templates")
	}
	return ""
}

func checkout() (string, bool) {
	dir, err := os.Getwd()
	for err == nil && dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, true
		}
		dir = filepath.Dir(dir)
	}
	return "", false
}

// Watch wraps a driver for the length of a test. A machine that the test has
// not destroyed by its end fails it. If it fails, the consoles are printed.
func Watch(t testing.TB, drv driver.Driver) driver.Driver {
	w := &watcher{Driver: drv}
	t.Cleanup(func() { w.finish(t) })
	return w
}

type watcher struct {
	driver.Driver

	mu       sync.Mutex
	machines []*watched
	failed   []driver.Exit
}

type watched struct {
	driver.Machine
	destroyed atomic.Bool
}

func (m *watched) Destroy() error {
	m.destroyed.Store(true)
	return m.Machine.Destroy()
}

func (w *watcher) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	return w.watch(w.Driver.Start(ctx, spec))
}

func (w *watcher) Restore(ctx context.Context, spec driver.Spec, from driver.Saved) (driver.Machine, error) {
	return w.watch(w.Driver.Restore(ctx, spec, from))
}

func (w *watcher) watch(m driver.Machine, err error) (driver.Machine, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		if boot, ok := errors.AsType[*driver.BootError](err); ok {
			w.failed = append(w.failed, boot.Exit)
		}
		return nil, err
	}
	machine := &watched{Machine: m}
	w.machines = append(w.machines, machine)
	return machine, nil
}

func (w *watcher) finish(t testing.TB) {
	w.mu.Lock()
	defer w.mu.Unlock()
	exits := w.failed
	for i, m := range w.machines {
		if !m.destroyed.Load() {
			t.Errorf("machine %d of %d was never destroyed", i+1, len(w.machines))
		}
		if err := m.Destroy(); err != nil {
			t.Errorf("destroy machine %d: %v", i+1, err)
		}
		exits = append(exits, m.Wait())
	}
	if t.Failed() {
		for _, exit := range exits {
			t.Logf("a machine ended as %s (%s); its console:\n%s", exit.Cause, exit.Detail, exit.Console)
		}
	}
}
