package vmm

import (
	"context"
	"errors"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// Restore fills Memory and Disk, which must be empty, with a snapshot's pages.
func (t *Tracker) Restore(ctx context.Context, spec driver.Spec, from driver.Saved) error {
	err := t.Memory.Truncate(spec.RAM())
	if err == nil && from.Base != nil {
		err = copySparse(t.Memory, from.Base.Memory)
	}
	if err != nil {
		return err
	}
	return t.restore(ctx, spec, from, snapshot.Target{WriterAt: t.Memory, Size: spec.RAM(), Used: from.Base != nil})
}

// RestoreOverBase is Restore for a monitor that has mapped the base's file, and has yet to look
// at the guest's memory. The other pages go straight into that, where they are the machine's own.
func (t *Tracker) RestoreOverBase(ctx context.Context, p *Process, monitor Monitor, spec driver.Spec, from driver.Saved) error {
	regions, err := monitor.RAM()
	if err != nil {
		return err
	}
	ram, err := openRAM(p, regions)
	if err != nil {
		return err
	}
	defer ram.pagemap.Close() //nolint:errcheck // It was only read.
	if err := t.restore(ctx, spec, from, snapshot.Target{WriterAt: ram, Size: spec.RAM(), Used: true}); err != nil {
		return err
	}
	return t.ram.scan(ctx, ram, false)
}

func (t *Tracker) restore(ctx context.Context, spec driver.Spec, from driver.Saved, memory snapshot.Target) error {
	err := errors.Join(t.Disk.Truncate(spec.Disk), t.openLogs())
	if err == nil && from.Base != nil {
		err = errors.Join(copySparse(t.Disk, from.Base.Disk), t.Disk.Truncate(spec.Disk))
	}
	if err == nil && from.Pages != nil {
		err = snapshot.Unpack(from.Pages, memory, snapshot.Target{WriterAt: t.Disk, Size: spec.Disk, Used: from.Base != nil})
	}
	if err != nil {
		return err
	}
	t.standalone = false
	return errors.Join(t.disk.scan(ctx, sparseFile{t.Disk}, false), context.Cause(ctx))
}
