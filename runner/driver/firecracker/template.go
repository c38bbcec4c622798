package firecracker

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
)

// Fingerprint implements template.Cloner.
func (d *Driver) Fingerprint(spec driver.Spec) string {
	h := hardware(spec)
	devices, _ := json.Marshal([]any{h.MachineCfg, h.KernelArgs, h.Drives, h.NetworkInterfaces, h.VsockDevices, balloon}) // They are plain data.
	return template.Stamp(d.program, d.config.Guest.Kernel, d.config.Guest.Initramfs) + string(devices)
}

// BuildTemplate implements template.Cloner.
func (d *Driver) BuildTemplate(ctx context.Context, spec driver.Spec, files template.Files) error {
	blank := func(j *jail, name string) error {
		disk, err := j.addScratch(name)
		if err != nil {
			return err
		}
		return errors.Join(disk.Truncate(template.DiskSize), disk.Close())
	}
	// Monitors are other users. Only their mounts lead into the template's folder.
	allow := func(mode os.FileMode) error {
		return errors.Join(os.Chmod(files.Memory, mode), os.Chmod(files.Devices, mode))
	}
	// A full snapshot has no holes. One of the pages written since the boot holds as much.
	config := hardware(spec)
	config.MachineCfg.TrackDirtyPages = true

	m, err := d.start(ctx, spec, func(j *jail) error {
		return errors.Join(j.addGuest(d.config.Guest), blank(j, rootFile), blank(j, diskFile),
			allow(0o666), j.bind(files.Memory, memoryFile, 0), j.bind(files.Devices, stateFile, 0))
	}, func(_ *machine, a *api) error { return a.startGuest(config) })
	if err != nil {
		return err
	}
	err = m.ask(ctx, func(a *api) error {
		if err := a.setState("Paused"); err != nil {
			return err
		}
		return a.send(http.MethodPut, "/snapshot/create", object{"snapshot_type": "Diff", "snapshot_path": stateFile, "mem_file_path": memoryFile})
	})
	return errors.Join(err, m.Destroy(), allow(0o644))
}

// Clone implements template.Cloner.
func (d *Driver) Clone(ctx context.Context, spec driver.Spec, files template.Files) (driver.Machine, error) {
	return d.load(ctx, spec, func(j *jail) error {
		return errors.Join(j.tracker.MapTemplate(files), j.addDisks(ctx, spec, files),
			j.share("the template", files.Memory, memoryFile), j.share("the template", files.Devices, stateFile))
	}, func(_ *machine, a *api) error { return a.loadSnapshot() })
}
