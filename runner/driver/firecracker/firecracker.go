// Package firecracker runs machines on Firecracker, under its jailer. It needs
// root and KVM.
//
// Each monitor has a user id, a root folder, a network namespace and a memory
// cgroup of its own, and runs under Firecracker's seccomp policy. The jail and
// the network exist only in namespaces that have no name on the host, so the
// kernel frees them when the runner dies, however it dies.
//
// The root folder is a 64 MiB tmpfs, into which the image and the kernel or template
// are mounted read-only. The network is a tap with no address, which the runner reads
// through a packet socket. Each start checks that a seccomp filter is in place before
// any task data goes in, so debug and glibc builds, which have none, are refused. A
// waiting shell, rekindle-cleaner, removes a dead machine's empty folder and cgroup. To
// look into a jail, use /proc/PID/root or nsenter --net --target PID.
package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

// The names of the executables, which are looked for on PATH.
const (
	Program = "firecracker"
	Jailer  = "jailer"
)

// maxVCPUs is Firecracker's own limit.
const maxVCPUs = 32

// Config configures a Driver.
type Config struct {
	Guest driver.Guest
	// Dir holds the machines' writable disks. Drivers may share it.
	Dir string
}

// Driver is a template.Cloner.
type Driver struct {
	config          Config
	program, jailer string
	release         string
}

// New returns a driver, having cleared what dead runners left in its folder.
// Only a Start can show that a guest boots.
func New(config Config) (*Driver, error) {
	d := &Driver{config: config}
	var err error
	if d.program, err = findProgram(Program); err != nil {
		return nil, err
	}
	if d.jailer, err = findProgram(Jailer); err != nil {
		return nil, err
	}
	if d.release, err = vmm.Release(d.program); err != nil {
		return nil, err
	}
	if err := CheckRelease(d.release); err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("only root may start Firecracker's jailer; run as root, or use the qemu driver")
	}
	if err := vmm.Sweep(config.Dir); err != nil {
		return nil, fmt.Errorf("clear leftover machines: %w", err)
	}
	return d, nil
}

// findProgram follows links, since the jailer names the jail after the real file.
func findProgram(name string) (string, error) {
	path, err := driver.FindProgram(name)
	if err != nil {
		return "", fmt.Errorf("find Firecracker: %w; put %s and %s from one release on PATH", err, Program, Jailer)
	}
	return filepath.EvalSymlinks(path)
}

// Name implements driver.Driver.
func (*Driver) Name() string { return "firecracker" }

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	m, err := d.start(ctx, spec,
		func(j *jail) error {
			return errors.Join(j.addGuest(d.config.Guest), j.addDisks(ctx, spec, template.Files{}))
		},
		func(_ *machine, a *api) error { return a.startGuest(hardware(spec)) })
	if err != nil {
		return nil, err
	}
	return m, nil
}

// start starts a monitor in a jail that populate has filled, and has it run a guest.
func (d *Driver) start(ctx context.Context, spec driver.Spec, populate func(*jail) error, run func(*machine, *api) error) (*machine, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	if spec.VCPUs > maxVCPUs {
		return nil, fmt.Errorf("a Firecracker machine has at most %d vCPUs, not %d", maxVCPUs, spec.VCPUs)
	}
	m, err := d.launch(ctx, spec, populate)
	if err != nil {
		return nil, err
	}
	if err := m.bringUp(ctx, spec.Early, func(a *api) error { return run(m, a) }); err != nil {
		return nil, errors.Join(err, m.release())
	}
	return m, nil
}

// launch builds a jail and starts the jailer in it.
func (d *Driver) launch(ctx context.Context, spec driver.Spec, populate func(*jail) error) (*machine, error) {
	defer span.Start(ctx, "launch")()
	runDir, err := vmm.NewRunDir(d.config.Dir)
	if err != nil {
		return nil, err
	}
	j, err := newJail(runDir, filepath.Base(d.program), populate)
	if err != nil {
		return nil, errors.Join(err, runDir.Remove())
	}
	runDir.Fork = j.thread.Do
	process, err := runDir.Start(exec.Command(d.jailer, j.args(d.program)...), spec)
	if err != nil {
		return nil, errors.Join(err, j.close())
	}
	m := newMachine(process, j, spec)
	// Meanwhile the jailer copies Firecracker, which takes longer than these.
	if err := errors.Join(j.addLink(), runDir.StartCleaner()); err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	return m, nil
}
