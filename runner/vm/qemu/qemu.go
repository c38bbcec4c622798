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
	"os"
	"os/exec"

	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/runner/vm/internal/vmm"
)

// Program is the name of QEMU's executable.
const Program = "qemu-system-x86_64"

// Config configures a Driver.
type Config struct {
	Guest vm.Guest
	// Dir holds the machines' writable disks. Drivers may share it.
	Dir string
	// KVM runs guests on the processor. Without it they are emulated.
	KVM bool
}

// Driver is a vm.Driver.
type Driver struct {
	config  Config
	program string
}

// New returns a driver, having cleared what dead runners left in its folder.
// Only a Start can show that a guest boots.
func New(config Config) (*Driver, error) {
	program, err := vm.FindProgram(Program)
	if err != nil {
		return nil, fmt.Errorf("find QEMU: %w; install qemu-system-x86", err)
	}
	if err := vmm.Sweep(config.Dir); err != nil {
		return nil, fmt.Errorf("clear leftover machines: %w", err)
	}
	return &Driver{config: config, program: program}, nil
}

// Name implements vm.Driver.
func (*Driver) Name() string { return "qemu" }

// Start implements vm.Driver.
func (d *Driver) Start(ctx context.Context, spec vm.Spec) (vm.Machine, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	m := &machine{}
	err := d.launch(ctx, spec, m)
	if err == nil {
		err = m.Await(ctx, m.control)
	}
	if err != nil {
		return nil, errors.Join(err, m.closeSockets())
	}
	return m, nil
}

// launch starts QEMU, and fills in m as it goes.
func (d *Driver) launch(ctx context.Context, spec vm.Spec, m *machine) (err error) {
	var files inherited
	// Only once QEMU alone holds its ends do ours break when it dies.
	defer files.close()

	if files[rootFile], err = os.Open(spec.RootDisk); err != nil {
		return fmt.Errorf("open the root disk: %w", err)
	}
	if m.control, files[controlFile], err = socketPair(); err != nil {
		return err
	}
	if m.network, files[networkFile], err = socketPair(); err != nil {
		return err
	}
	m.link = newLink(m.network)

	cell, err := vmm.NewCell(d.config.Dir)
	if err != nil {
		return err
	}
	if files[diskFile], err = cell.NewDisk(ctx, spec.Disk); err != nil {
		return errors.Join(err, cell.Remove())
	}
	cmd := exec.Command(d.program, d.args(spec)...)
	cmd.ExtraFiles = files[:]
	m.Process, err = cell.Start(cmd, spec, fatalMessages...)
	return err
}

// fatalMessages announce failures that QEMU's exit status does not: after the
// first two it stops the guest and idles, and after the last it exits with 0.
var fatalMessages = []string{"KVM internal error", "KVM: entry failed", "terminating on signal"}
