package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

// SnapshotKind implements driver.Driver. Any change to the hardware's options makes another kind.
func (d *Driver) SnapshotKind() (string, error) {
	release, err := vmm.Release(d.program)
	if err != nil {
		return "", err
	}
	return vmm.SnapshotKind(d.Name(), release, strings.Join(d.hardware(driver.Spec{}), " "))
}

// Restore implements driver.Driver.
func (d *Driver) Restore(ctx context.Context, spec driver.Spec, from driver.Saved) (driver.Machine, error) {
	fill := func(runDir *vmm.RunDir, t *vmm.Tracker) (err error) {
		if _, err := t.Devices.WriteAt(from.Devices, 0); err != nil {
			return err
		}
		if from.Base != nil {
			t.Memory, err = os.Open(from.Base.Memory)
			return err
		}
		if t.Memory, err = runDir.NewFile(); err != nil {
			return err
		}
		return t.Memory.Truncate(spec.RAM())
	}
	return d.start(ctx, spec, restoring, fill, func(m *machine) error {
		if err := m.restorePages(ctx, spec, from); err != nil {
			return err
		}
		if err := errors.Join(m.resumeFrom(ctx, m.tracker.Devices), m.tracker.Devices.Truncate(0)); err != nil {
			return err
		}
		return m.awaitGuest(ctx, m.line.Dial, nil)
	})
}

// restorePages overlaps QEMU's own start, which maps the memory and leaves it untouched until the devices' state is loaded.
func (m *machine) restorePages(ctx context.Context, spec driver.Spec, from driver.Saved) error {
	if from.Base == nil {
		return m.tracker.Restore(ctx, spec, from)
	}
	// QEMU answers once it has mapped the memory.
	if err := m.qmp.call("query-status", object{}, nil); err != nil {
		return err
	}
	return m.tracker.RestoreOverBase(ctx, m.Process, m, spec, from)
}

// resumeFrom runs a guest whose memory and disk are in place.
func (m *machine) resumeFrom(ctx context.Context, devices io.ReaderAt) error {
	if err := span.Time(ctx, "load", func() error { return m.qmp.load(devices) }); err != nil {
		return err
	}
	return m.Continue()
}

// Capture implements driver.Machine.
func (m *machine) Capture(ctx context.Context, opts driver.CaptureOptions) (*driver.Capture, error) {
	if opts.Template {
		if err := m.park(); err != nil {
			return nil, err
		}
	}
	return m.tracker.Capture(ctx, m.Process, m, opts)
}

// RAM implements vmm.Monitor.
func (m *machine) RAM() ([]vmm.Region, error) {
	ram, err := m.FindMapping(m.ram)
	return []vmm.Region{ram}, err
}

// Stop implements vmm.Monitor. The command that saves devices without RAM was made for Xen, and needs none.
func (m *machine) Stop() error {
	if err := m.qmp.call("stop", object{}, nil); err != nil {
		return err
	}
	return m.qmp.call("xen-save-devices-state", object{"filename": fmt.Sprintf("/proc/self/fd/%d", fd(devicesFile)), "live": false}, nil)
}

// Continue implements driver.Machine.
func (m *machine) Continue() error { return m.qmp.call("cont", object{}, nil) }
