package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"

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
	state, err := os.OpenFile(files.Devices, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	m, err := d.start(ctx, spec, saving, mapping(files), func(m *machine) error {
		if err := m.awaitGuest(); err != nil {
			return err
		}
		return m.qmp.saveTemplate(state)
	})
	if err == nil {
		err = m.Destroy()
	}
	return errors.Join(err, state.Close())
}

// Clone implements template.Cloner.
func (d *Driver) Clone(ctx context.Context, spec driver.Spec, files template.Files) (driver.Machine, error) {
	state, err := os.Open(files.Devices)
	if err != nil {
		return nil, err
	}
	defer state.Close() //nolint:errcheck // It is only read.
	return d.start(ctx, spec, cloning, mapping(files), func(m *machine) error {
		if err := m.qmp.load(state, true); err != nil {
			return err
		}
		return m.awaitGuest()
	})
}

// mapping gives a machine a template's memory.
func mapping(files template.Files) filler {
	return func(_ *vmm.RunDir, t *vmm.Tracker) (err error) {
		t.Memory, err = os.Open(files.Memory)
		t.TemplateID = template.Stamp(files.Memory)
		return err
	}
}
