// Package gvisor runs machines in gVisor's runsc, which needs root but no KVM.
//
// gVisor has no block devices, cgroups or freezer, so the host stands in for
// them: it mounts the task's root, and answers the calls about checkpoints
// itself. The same init as in a VM serves all other calls.
package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

// Program is gVisor's executable.
const Program = "runsc"

// Config describes a Driver.
type Config struct {
	// Guest supplies the init and the helper, from its initramfs.
	Guest driver.Guest
	// Dir holds the machines' files. Processes may share it.
	Dir string
}

// Driver is a driver.Driver.
type Driver struct {
	config  Config
	program string
}

// New checks the host, and clears what dead runners left in Dir.
func New(config Config) (*Driver, error) {
	program, err := driver.FindProgram(Program)
	if err != nil {
		return nil, fmt.Errorf("%s is not on PATH", Program)
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("it needs root")
	}
	if _, err := cgroup.Parent(); err != nil {
		return nil, fmt.Errorf("only a cgroup can bound its memory: %w", err)
	}
	if _, err := cgroup.FreezerParent(); err != nil {
		return nil, fmt.Errorf("only a cgroup can freeze it: %w", err)
	}
	if _, err := os.Stat(loopControl); err != nil {
		return nil, fmt.Errorf("it needs loop devices: %w", err)
	}
	return &Driver{config: config, program: program}, vmm.Sweep(config.Dir)
}

// Name implements driver.Driver.
func (*Driver) Name() string { return "gvisor" }

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	if err := errors.Join(spec.Validate(), ctx.Err()); err != nil {
		return nil, err
	}
	m, err := d.launch(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := m.Step(ctx, func() error { return m.boot(ctx, spec) }); err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	return m, nil
}

func (d *Driver) launch(ctx context.Context, spec driver.Spec) (*machine, error) {
	defer span.Start(ctx, "launch")()
	runDir, err := vmm.NewRunDir(d.config.Dir)
	if err != nil {
		return nil, err
	}
	b, err := newBundle(runDir, d.config.Guest, spec)
	if err != nil {
		return nil, errors.Join(err, runDir.Remove())
	}
	m, err := newMachine(runDir, b, d.program, spec)
	if err != nil {
		return nil, errors.Join(err, b.close())
	}
	return m, nil
}

var errNoSnapshots = errors.New("gVisor has no snapshots")

// SnapshotKind implements driver.Driver.
func (*Driver) SnapshotKind() (string, error) { return "", errNoSnapshots }

// Restore implements driver.Driver.
func (*Driver) Restore(context.Context, driver.Spec, driver.Saved) (driver.Machine, error) {
	return nil, errNoSnapshots
}
