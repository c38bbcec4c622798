// Package qemu runs machines on QEMU's microvm, with KVM or emulated. It needs
// no privileges.
//
// QEMU is handed its disks and sockets as open files. So no socket has a path
// that could be too long, and no path needs quoting in QEMU's options.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

// Program is the name of QEMU's executable.
const Program = "qemu-system-x86_64"

// Config configures a Driver.
type Config struct {
	Guest driver.Guest
	// Dir holds the machines' writable disks. Drivers may share it.
	Dir string
	// KVM runs guests on the processor. Without it they are emulated.
	KVM bool
}

// Driver is a template.Cloner.
type Driver struct {
	config  Config
	program string
}

// New returns a driver, having cleared what dead runners left in its folder.
// Only a Start can show that a guest boots.
func New(config Config) (*Driver, error) {
	program, err := driver.FindProgram(Program)
	if err != nil {
		return nil, fmt.Errorf("find QEMU: %w; install qemu-system-x86", err)
	}
	if err := vmm.Sweep(config.Dir); err != nil {
		return nil, fmt.Errorf("clear leftover machines: %w", err)
	}
	return &Driver{config: config, program: program}, nil
}

// Name implements driver.Driver.
func (*Driver) Name() string { return "qemu" }

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	return d.start(ctx, spec, booting, nil, func(m *machine) error {
		// This overlaps QEMU's own start. The guest mounts nothing until it is told to.
		if err := vmm.FormatDisk(ctx, m.tracker.Disk, spec.Disk); err != nil {
			return err
		}
		return m.awaitGuest(ctx, m.line.Dial, spec.Early)
	})
}

// start launches QEMU and has it brought up. If that fails, it is destroyed.
func (d *Driver) start(ctx context.Context, spec driver.Spec, role role, fill filler, bringUp func(*machine) error) (driver.Machine, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	m := &machine{ram: spec.RAM()}
	var files inherited
	err := m.connect(&files)
	if err == nil {
		err = span.Time(ctx, "launch", func() error { return d.launch(m, spec, role, fill, &files) })
	}
	// Only once QEMU alone holds its ends do ours break when it dies.
	files.close()
	if err == nil {
		err = m.Step(ctx, func() error { return bringUp(m) })
	}
	if err != nil {
		return nil, errors.Join(err, m.release())
	}
	return m, nil
}

func (d *Driver) launch(m *machine, spec driver.Spec, role role, fill filler, files *inherited) error {
	runDir, err := vmm.NewRunDir(d.config.Dir)
	if err != nil {
		return err
	}
	m.tracker = runDir.NewTracker()
	if err := files.addStorage(runDir, m.tracker, spec, role, fill); err != nil {
		return errors.Join(err, runDir.Remove())
	}
	if role == restoring {
		runDir.Fork = startWithoutHoles
	}
	cmd := exec.Command(d.program, slices.Concat(d.hardware(spec), d.bootArgs(), role.args(spec))...)
	cmd.ExtraFiles = files[:]
	m.Process, err = runDir.Start(cmd, spec, fatalMessages...)
	return err
}

// fatalMessages announce failures that QEMU's exit status does not: after the
// first two it stops the guest and idles, and after the last it exits with 0.
var fatalMessages = []string{"KVM internal error", "KVM: entry failed", "terminating on signal"}
