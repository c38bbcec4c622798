package template

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

const (
	mib = 1 << 20
	// fakeData is how much of a fake guest's RAM is not a hole.
	fakeData = 64 << 10
)

// fake is a monitor whose templates are real files. Its hooks run first, and may fail the call.
type fake struct {
	driver.Driver
	version                  string
	onBoot, onBuild, onClone func(context.Context) error
	boots, saves             atomic.Int32
	// told counts the machines that were given a task's first calls.
	told atomic.Int32
}

type machine struct{ driver.Machine }

func (machine) Destroy() error { return nil }

func hook(ctx context.Context, f func(context.Context) error) error {
	if f == nil {
		return ctx.Err()
	}
	return f(ctx)
}

func fail(context.Context) error { return errors.New("bang") }

func hang(ctx context.Context) error {
	<-ctx.Done()
	return context.Cause(ctx)
}

func (*fake) Name() string { return "fake" }

func (f *fake) Fingerprint(driver.Spec) string { return f.version }

func (f *fake) tell(spec driver.Spec) {
	if spec.Early != nil {
		f.told.Add(1)
	}
}

func (f *fake) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	f.tell(spec)
	f.boots.Add(1)
	return machine{}, hook(ctx, f.onBoot)
}

func stateOf(spec driver.Spec) []byte { return fmt.Append(nil, spec.VCPUs, spec.RAM()) }

func (f *fake) BuildTemplate(ctx context.Context, spec driver.Spec, files Files) error {
	f.tell(spec)
	f.saves.Add(1)
	return errors.Join(
		os.WriteFile(files.Memory, []byte(strings.Repeat("m", fakeData)), 0), os.Truncate(files.Memory, spec.RAM()),
		os.WriteFile(files.Devices, stateOf(spec), 0), hook(ctx, f.onBuild))
}

func (f *fake) Clone(ctx context.Context, spec driver.Spec, files Files) (driver.Machine, error) {
	f.tell(spec)
	err := hook(ctx, f.onClone)
	if state, _ := os.ReadFile(files.Devices); string(state) != string(stateOf(spec)) {
		err = fmt.Errorf("the state is %q", state)
	}
	return machine{}, err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, monitor *fake, dir string) *Driver {
	d, err := New(monitor, dir, slog.New(slog.NewTextHandler(t.Output(), nil)))
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func folder(t *testing.T) string { return filepath.Join(t.TempDir(), "templates") }

func sized(memory int64) driver.Spec {
	return driver.Spec{Disk: driver.MinDisk, VCPUs: 1, Memory: memory * mib}
}

// how a machine starts is the number of the driver's counts that it adds to.
type how int64

const booted, cloned, prepared how = 0, 1, 2

// expect starts a machine, and waits for the builds that this leads to.
func expect(t *testing.T, d *Driver, spec driver.Spec, want how) {
	t.Helper()
	before := d.Clones() + d.PreparedClones()
	_, err := d.Start(t.Context(), spec)
	must(t, err)
	if got := how(d.Clones() + d.PreparedClones() - before); got != want {
		t.Errorf("%d vCPUs, %d MiB: started as %d, want %d", spec.VCPUs, spec.Memory/mib, got, want)
	}
	d.Wait()
}

func entries(t *testing.T, dir string) []string {
	names, err := filepath.Glob(filepath.Join(dir, "*"))
	must(t, err)
	return names
}
