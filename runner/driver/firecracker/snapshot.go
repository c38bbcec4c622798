package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
)

// wrongSnapshots are the releases whose snapshots, and so whose templates, can silently corrupt a guest.
var wrongSnapshots = map[string]string{
	"1.14.0": "corrupts snapshots of more than 3 GiB",
	"1.14.1": "corrupts snapshots of more than 3 GiB",
	"1.15.1": "leaves the register IA32_XSS out of its snapshots",
	"1.16.0": "leaves the register IA32_XSS out of its snapshots",
}

// CheckRelease refuses a release whose snapshots are known to be wrong.
func CheckRelease(release string) error {
	if fault, known := wrongSnapshots[release]; known {
		return fmt.Errorf("release %s of Firecracker %s; install 1.16.1 or later", release, fault)
	}
	return nil
}

// SnapshotKind implements driver.Driver.
func (d *Driver) SnapshotKind() (string, error) { return vmm.SnapshotKind(d.Name(), d.release) }

// Restore implements driver.Driver.
func (d *Driver) Restore(ctx context.Context, spec driver.Spec, from driver.Saved) (driver.Machine, error) {
	var gate *diskGate
	populate := func(j *jail) (err error) {
		t := j.tracker
		t.Disk, err = j.addScratch(diskFile)
		err = errors.Join(err, j.share("the root disk", spec.RootDisk, rootFile),
			os.WriteFile(j.path(stateFile), from.Devices, 0o644), os.Chmod(j.path(stateFile), 0o644))
		if err != nil {
			return err
		}
		if from.Base != nil {
			gate = closeGate(t.Disk)
		}
		if gate != nil { // without one, the machine gets a copy of the base
			t.Memory, err = os.Open(from.Base.Memory)
			return errors.Join(err, j.share("the snapshot", from.Base.Memory, memoryFile))
		}
		if t.Memory, err = j.addScratch(memoryFile); err != nil {
			return err
		}
		return t.Restore(ctx, spec, from)
	}
	return d.load(ctx, spec, populate, func(m *machine, a *api) error {
		if gate == nil {
			return a.loadSnapshot()
		}
		return gate.interrupt(a.loadSnapshot, func() error { return m.jail.tracker.RestoreOverBase(ctx, m.Process, m, spec, from) })
	})
}

// load starts a machine from the memory and the state that populate puts in its jail. The
// state reopens its disks, tap and socket by name, and so finds this jail's. It also resets
// the control connection, whereupon the guest greets a new one. request calls [api.loadSnapshot].
func (d *Driver) load(ctx context.Context, spec driver.Spec, populate func(*jail) error, request func(*machine, *api) error) (driver.Machine, error) {
	m, err := d.start(ctx, spec, populate, func(m *machine, a *api) error {
		if err := request(m, a); err != nil {
			return err
		}
		_, _ = m.RAM() // Freed pages will cut the mappings into pieces. A capture reports any failure.
		return a.setState("Resumed")
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (a *api) loadSnapshot() error {
	return a.send(http.MethodPut, "/snapshot/load", object{
		"snapshot_path": stateFile, "mem_backend": object{"backend_type": "File", "backend_path": memoryFile},
	})
}

func (a *api) setState(state string) error {
	return a.send(http.MethodPatch, "/vm", object{"state": state})
}

// Capture implements driver.Machine.
func (m *machine) Capture(ctx context.Context, opts driver.CaptureOptions) (*driver.Capture, error) {
	return m.jail.tracker.Capture(ctx, m.Process, m, opts)
}

// RAM implements vmm.Monitor.
func (m *machine) RAM() ([]vmm.Region, error) { return m.regions() }

// findRAM finds one mapping for each stretch between the gaps that Firecracker leaves
// for devices: from 3 to 4 GiB, and from 256 to 512.
func findRAM(p *vmm.Process, ram int64) (regions []vmm.Region, err error) {
	var sizes []int64
	for rest, most := ram, []int64{3 << 30, 252 << 30, ram}; rest > 0; most = most[1:] {
		sizes = append(sizes, min(rest, most[0]))
		rest -= sizes[len(sizes)-1]
	}
	// Anonymous mappings that lie side by side show as one. Linux puts each below the last.
	if all, err := p.FindMapping(ram); err == nil {
		for _, size := range sizes {
			all.Size -= size
			regions = append(regions, vmm.Region{Address: all.Address + all.Size, Size: size})
		}
		return regions, nil
	}
	for i, size := range sizes {
		if slices.Index(sizes, size) != i {
			return nil, errors.New("find the guest's RAM: two of its regions are of one size")
		}
		region, err := p.FindMapping(size)
		if err != nil {
			return nil, err
		}
		regions = append(regions, region)
	}
	return regions, nil
}

// Stop implements vmm.Monitor.
//
// Firecracker has no call for the devices alone, but it writes their state before it opens
// the file for memory. So it is given one that cannot be opened, and its refusal is expected.
// Its own diffs would need dirty-page logging, and say nothing of the pages that were freed.
func (m *machine) Stop() error {
	return m.call(func(a *api) error {
		if err := a.setState("Paused"); err != nil {
			return err
		}
		err := a.send(http.MethodPut, "/snapshot/create", object{"snapshot_path": captureFile, "mem_file_path": captureFile + "/memory"})
		if info, statErr := m.jail.tracker.Devices.Stat(); statErr == nil && info.Size() > 0 && errors.As(err, new(refusal)) {
			return nil
		}
		return err
	})
}

// Continue implements driver.Machine.
func (m *machine) Continue() error {
	return m.call(func(a *api) error { return a.setState("Resumed") })
}

// call makes requests for as long as the monitor lives.
func (m *machine) call(requests func(*api) error) error {
	ctx, cancel := m.whileRunning(context.Background())
	defer cancel()
	return m.ask(ctx, requests)
}
