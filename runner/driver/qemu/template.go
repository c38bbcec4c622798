package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
)

// A role is what a QEMU is started for.
type role int

const (
	booting role = iota
	// saving runs a guest whose RAM is a template's file.
	saving
	// cloning maps that file privately, so that only written pages are copied.
	cloning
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
	defer state.Close() //nolint:errcheck // QEMU writes through its own copy.
	m, err := d.start(ctx, spec, saving, files.Memory, func(m *machine) error {
		if err := m.Step(ctx, m.awaitGuest); err != nil {
			return err
		}
		// The guest stops for good as the migration completes.
		return m.Step(ctx, func() error { return newQMP(m.qmp).migrate("migrate", state) })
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
	return d.start(ctx, spec, cloning, files.Memory, func(m *machine) error {
		return m.Step(ctx, func() error {
			if err := newQMP(m.qmp).migrate("migrate-incoming", state); err != nil {
				return err
			}
			return errors.Join(m.awaitGuest(), m.qmp.Close())
		})
	})
}

func (r role) args(spec driver.Spec) []string {
	if r == booting {
		return nil
	}
	ram := fmt.Sprintf("memory-backend-file,id=ram,size=%d,mem-path=/proc/self/fd/%d,merge=off,dump=off,share=", spec.RAM(), fd(memoryFile))
	args := []string{
		"-machine", "memory-backend=ram",
		"-chardev", fmt.Sprintf("socket,id=qmp,fd=%d", fd(qmpFile)), "-mon", "chardev=qmp,mode=control",
	}
	if r == saving {
		// In a list of processes, it is not to be taken for a task's machine.
		return append(args, "-object", ram+"on", "-name", "process=template")
	}
	return append(args, "-object", ram+"off", "-incoming", "defer")
}
