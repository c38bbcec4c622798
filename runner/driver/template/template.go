// Package template starts machines as clones of a template, which is many times
// quicker than a boot, and lets them share the memory that they leave unchanged.
//
// A blank template is a guest that has booted and has been told nothing: it has
// mounted no disk and holds no task's data. So it serves every image, and there is
// one for each number of vCPUs and size of RAM. A prepared template is a clone of one that
// has mounted an image and its disk, and still knows of no task. One is made for each image
// and [proto.Setup] that is started a second time. Templates are a cache. Whatever goes
// wrong with one costs a slower start, and no more.
//
// A change of kernel, initramfs, monitor or devices, or a reboot of the host, makes old
// templates stop matching. One that fails its checksum, or whose clone fails or is
// silent for a minute, is rebuilt, and a failed build is tried again after ten minutes.
// Runners of one user may share the folder. A template of either kind takes about 90 MiB of
// disk plus 1/64 of its RAM.
//
// A clone gets its own entropy, host name and time before anything runs in it. Its
// /sys/block shows disks of 2 TiB, while the monitor enforces their real sizes.
package template

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

// Cloner is a driver that can build templates, and clone machines from them.
type Cloner interface {
	driver.Driver
	// Fingerprint changes with anything that a template for the spec depends on.
	Fingerprint(spec driver.Spec) string
	// BuildTemplate boots a guest with the spec's vCPUs and RAM, and writes its Memory and Devices,
	// which exist and are empty. Both of its disks are blank, and of DiskSize.
	BuildTemplate(ctx context.Context, spec driver.Spec, files Files) error
	// Clone is Start from those files, which it leaves as they are. Once it has
	// returned, they may be deleted.
	Clone(ctx context.Context, spec driver.Spec, files Files) (driver.Machine, error)
}

// Files are the paths of a template.
type Files struct {
	// Memory is the guest's RAM, and Devices the state of its processors and devices.
	Memory, Devices string
	// Blank is empty unless the template is prepared. Then it is the Memory of the template that this one was made
	// from, Changed has holes except at the pages that differ from that, and Disk is the writable disk.
	Blank, Changed, Disk string
}

func (f Files) own() []string { return []string{f.Memory, f.Devices, f.Changed, f.Disk} }

const (
	// DiskSize is the size of a template's disks. A clone believes that its own
	// are as large, which does no harm to a smaller file system.
	DiskSize = 2 << 40
	// maxMemory keeps one template from crowding out the rest, since a guest
	// fills 1/64 of its RAM as it boots.
	maxMemory = 64 << 30
	// cloneTimeout is how long a clone may take before it counts as hung.
	cloneTimeout = time.Minute
)

// Driver is a driver.Driver that clones a machine from the best template that it has, or else
// boots it. It builds the missing ones in the background.
type Driver struct {
	driver.Driver
	cloner Cloner // nil where there are no templates
	store  *store
	builds *queue
	log    *slog.Logger
	wanted demand

	clones, preparedClones atomic.Int64
}

// New keeps a driver's templates in a folder, which processes may share. With
// no folder, or with a driver that is no Cloner, every machine boots.
func New(drv driver.Driver, dir string, log *slog.Logger) (_ *Driver, err error) {
	d := &Driver{Driver: drv, builds: newQueue(log), log: log}
	if cloner, ok := drv.(Cloner); ok && dir != "" {
		d.cloner = cloner
		if d.store, err = openStore(dir); err != nil {
			return nil, fmt.Errorf("open the templates' folder: %w", err)
		}
	}
	return d, nil
}

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	if !d.canClone(spec) {
		return d.Driver.Start(ctx, spec)
	}
	n := d.names(spec)
	m, unusable, err := d.cloneBest(ctx, spec, n)
	if err != nil {
		return nil, fmt.Errorf("start the machine: %w", err)
	}
	if m == nil {
		if m, err = d.Driver.Start(ctx, spec); err != nil {
			return nil, err
		}
	}
	// The same spec has just started, so those templates are to blame, and not the spec or the host.
	for name, err := range unusable {
		d.log.Warn("a template is unusable, and will be rebuilt", "template", name, "error", errors.Join(err, d.store.invalidate(name)))
	}
	d.queueBlank(spec, n.blank)
	if n.prepared != "" && !d.store.touch(n.prepared) && d.wanted.again(n.prepared) {
		d.Prepare(spec)
	}
	return m, nil
}

// cloneBest returns no machine if no template serves, and an error only once ctx has ended.
// unusable says why each template failed that is there.
func (d *Driver) cloneBest(ctx context.Context, spec driver.Spec, n names) (_ driver.Machine, unusable map[string]error, _ error) {
	unusable = map[string]error{}
	for _, name := range n.bestFirst() {
		switch m, err := d.clone(ctx, spec, n, name); {
		case err == nil:
			if d.clones.Add(1); name == n.prepared {
				d.preparedClones.Add(1)
			}
			span.Set(ctx, "rekindle.template", name)
			return m, unusable, nil
		case ctx.Err() != nil:
			return nil, nil, context.Cause(ctx)
		case !errors.Is(err, errAbsent):
			unusable[name] = err
		}
	}
	return nil, unusable, nil
}

func (d *Driver) canClone(spec driver.Spec) bool {
	return d.cloner != nil && spec.Validate() == nil && spec.Memory <= maxMemory && spec.Disk <= DiskSize
}

// clone starts a machine from one of its templates.
func (d *Driver) clone(ctx context.Context, spec driver.Spec, n names, name string) (driver.Machine, error) {
	files, release, err := d.store.use(name)
	if err != nil {
		return nil, err
	}
	defer release()
	if name == n.prepared {
		blank, release, err := d.store.use(n.blank)
		if err != nil {
			return nil, err
		}
		defer release()
		files.Blank = blank.Memory
	}
	ctx, cancel := context.WithTimeoutCause(ctx, cloneTimeout, errors.New("the clone does not answer"))
	defer cancel()
	return d.cloner.Clone(ctx, spec, files)
}

// Build builds the blank template for a spec in the background, if that is missing.
func (d *Driver) Build(spec driver.Spec) {
	if d.canClone(spec) {
		d.queueBlank(spec, d.names(spec).blank)
	}
}

func (d *Driver) queueBlank(spec driver.Spec, name string) {
	spec.Grant, spec.Early = 0, nil
	if !d.store.touch(name) {
		d.builds.add(name, maxQueued, func(ctx context.Context) error { return d.build(ctx, name, spec) })
	}
}

func (d *Driver) build(ctx context.Context, name string, spec driver.Spec) error {
	return d.store.add(ctx, name, func(files Files) error {
		if err := d.cloner.BuildTemplate(ctx, spec, files); err != nil {
			return err
		}
		// A clone mounts nothing until it is told to, so any file is a root disk.
		m, err := d.cloner.Clone(ctx, driver.Spec{RootDisk: files.Devices, Disk: driver.MinDisk, VCPUs: spec.VCPUs, Memory: spec.Memory}, files)
		if err != nil {
			return fmt.Errorf("try a clone: %w", err)
		}
		if d.names(spec).blank != name {
			err = errors.New("the monitor or the guest was replaced meanwhile")
		}
		return errors.Join(err, m.Destroy())
	})
}

// Clones counts the machines that were started from a template.
func (d *Driver) Clones() int64 { return d.clones.Load() }

// PreparedClones counts those whose template was prepared.
func (d *Driver) PreparedClones() int64 { return d.preparedClones.Load() }

// Wait returns once the builds that have been asked for so far are over.
func (d *Driver) Wait() { d.builds.wait() }

// Close abandons the builds, and returns once they have left nothing behind.
// Machines run on.
func (d *Driver) Close() error {
	d.builds.close()
	return nil
}
