// Package sim is a VM driver for tests and load tests, and for nothing else: it
// isolates nothing, so the rekindle program does not link it.
//
// A simulated guest lives in the runner's process and speaks the real control
// protocol. Whatever the task's command, it runs one Go function. It starts no
// process, opens no file and has no network.
package sim

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

// Program stands in for a task's command, and returns its exit code.
type Program func(g *Guest) int

// Driver boots simulated machines.
type Driver struct {
	// Kind, if set before use, gives the machines snapshots of that kind. See [Guest.Heap].
	Kind string

	program Program

	mu       sync.Mutex
	machines map[*Machine]struct{}
}

// New returns a driver whose guests run program.
func New(program Program) *Driver {
	return &Driver{program: program, machines: map[*Machine]struct{}{}}
}

// Name implements [driver.Driver].
func (d *Driver) Name() string { return "sim" }

// Start implements [driver.Driver]. It never reads the root disk.
func (d *Driver) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	return d.start(ctx, spec, nil)
}

func (d *Driver) start(ctx context.Context, spec driver.Spec, from *image) (driver.Machine, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m, err := boot(d, from)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.machines[m] = struct{}{}
	return m, nil
}

// Machines returns, in no order, the machines that have yet to be destroyed.
func (d *Driver) Machines() []*Machine {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.machines))
}

func (d *Driver) forget(m *Machine) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.machines, m)
}
