package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// maxWanted bounds how many single starts are remembered.
const maxWanted = 1024

// demand tells what is started often from what is started once, and would never repay a template.
type demand struct {
	mu   sync.Mutex
	once map[string]bool
}

// again reports true at every second call for a name.
func (d *demand) again(name string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.once[name] {
		delete(d.once, name)
		return true
	}
	if d.once == nil || len(d.once) == maxWanted {
		d.once = map[string]bool{}
	}
	d.once[name] = true
	return false
}

// Prepare builds the prepared template for a spec in the background, if that is missing and the blank one is not.
func (d *Driver) Prepare(spec driver.Spec) {
	if !d.canClone(spec) || spec.Setup == nil {
		return
	}
	spec.Early = nil // which is a task's
	n := d.names(spec)
	if !d.store.touch(n.blank) || d.store.touch(n.prepared) {
		return
	}
	d.builds.add(n.prepared, maxPreparing, func(ctx context.Context) error {
		err := d.store.add(ctx, n.prepared, func(files Files) error { return d.prepare(ctx, spec, n, files) })
		if err == nil {
			err = d.try(ctx, spec, n)
		}
		if refusal, ok := errors.AsType[*proto.Error](err); ok && refusal.Permanent {
			return nil // a task that cannot start is told why itself
		}
		if d.names(spec) != n {
			return nil // an image that has been evicted needs no template
		}
		return err
	})
}

// try withdraws a prepared template that does not clone.
func (d *Driver) try(ctx context.Context, spec driver.Spec, n names) error {
	m, err := d.clone(ctx, spec, n, n.prepared)
	switch {
	case err == nil:
		return m.Destroy()
	case ctx.Err() != nil:
		return err
	}
	return errors.Join(fmt.Errorf("try a clone: %w", err), d.store.invalidate(n.prepared))
}

func (d *Driver) prepare(ctx context.Context, spec driver.Spec, n names, files Files) (err error) {
	// An image can make its guest hang, and other builds wait for this one.
	ctx, cancel := context.WithTimeout(ctx, cloneTimeout)
	defer cancel()
	m, err := d.clone(ctx, spec, n, n.blank)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Destroy()) }()
	defer context.AfterFunc(ctx, func() { _ = m.Destroy() })() // It is called again, for its error.

	if err := proto.Prepare(ctx, m.Control(), proto.Preparation{Setup: *spec.Setup, Time: time.Now()}); err != nil {
		return fmt.Errorf("prepare the guest: %w", err)
	}
	capture, err := m.Capture(ctx, driver.CaptureOptions{Standalone: true, Last: true, Template: true, Ready: func() error { return nil }})
	if err != nil {
		return err
	}
	if d.names(spec) != n {
		return errors.New("the image or the blank template was replaced meanwhile")
	}
	if err := save(capture, spec, files); err != nil {
		return cmp.Or(context.Cause(ctx), err) // A timeout closes the machine's files.
	}
	return nil
}

// save writes the first capture of a blank template's clone.
func save(capture *driver.Capture, spec driver.Spec, files Files) (err error) {
	memory, memoryErr := os.OpenFile(files.Memory, os.O_WRONLY, 0)
	changed, changedErr := os.OpenFile(files.Changed, os.O_WRONLY, 0)
	disk, diskErr := os.OpenFile(files.Disk, os.O_WRONLY, 0)
	defer func() { err = errors.Join(err, memory.Close(), changed.Close(), disk.Close()) }()
	if err := errors.Join(memoryErr, changedErr, diskErr, memory.Truncate(spec.RAM())); err != nil {
		return err
	}
	for _, pages := range []snapshot.Pages{capture.Template.Pages, capture.Changes} {
		err := snapshot.Unpack(pages, snapshot.Target{WriterAt: memory, Size: spec.RAM(), Used: true}, snapshot.Target{WriterAt: disk, Size: spec.Disk})
		if err != nil {
			return err
		}
	}
	for page, err := range capture.Changes {
		if err == nil && page.Part == snapshot.Memory {
			_, err = changed.WriteAt([]byte{1}, page.Number*snapshot.PageSize)
		}
		if err != nil {
			return err
		}
	}
	// Firecracker's monitors are other users. Only their mounts lead into the template's folder.
	return errors.Join(os.WriteFile(files.Devices, capture.Devices, 0), os.Chmod(files.Devices, 0o644), memory.Chmod(0o644))
}
