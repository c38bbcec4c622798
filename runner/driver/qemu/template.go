package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
)

// Fingerprint implements template.Cloner.
func (d *Driver) Fingerprint(spec driver.Spec) string {
	return fmt.Sprint(template.Stamp(d.program, d.config.Guest.Kernel, d.config.Guest.Initramfs), d.hardware(spec), d.kernelArgs())
}

// BuildTemplate implements template.Cloner.
func (d *Driver) BuildTemplate(ctx context.Context, spec driver.Spec, files template.Files) error {
	m, err := d.start(ctx, spec, saving, mapping(files), func(m *machine) error {
		if err := m.awaitGuest(ctx, m.line.Dial, nil); err != nil {
			return err
		}
		if err := m.park(); err != nil {
			return err
		}
		if err := m.Stop(); err != nil {
			return err
		}
		state, err := io.ReadAll(io.NewSectionReader(m.tracker.Devices, 0, math.MaxInt64))
		return errors.Join(err, os.WriteFile(files.Devices, state, 0))
	})
	if err != nil {
		return err
	}
	return m.Destroy()
}

// Clone implements template.Cloner.
func (d *Driver) Clone(ctx context.Context, spec driver.Spec, files template.Files) (driver.Machine, error) {
	state, err := os.Open(files.Devices)
	if err != nil {
		return nil, err
	}
	defer state.Close() //nolint:errcheck // It is only read.
	return d.start(ctx, spec, restoring, mapping(files), func(m *machine) error {
		if err := m.tracker.FillDisk(ctx, spec, files); err != nil { // while QEMU starts
			return err
		}
		if err := m.resumeFrom(ctx, state); err != nil {
			return err
		}
		return m.awaitGuest(ctx, m.line.Resume, spec.Early)
	})
}

// settling is time for a guest to finish what it has put off, which each of its clones would otherwise do.
const settling = 100 * time.Millisecond

// park readies a guest to be saved as a template.
func (m *machine) park() error {
	defer time.Sleep(settling)
	return m.line.Park()
}

// mapping gives a machine a template's memory.
func mapping(files template.Files) filler {
	return func(_ *vmm.RunDir, t *vmm.Tracker) error { return t.MapTemplate(files) }
}
