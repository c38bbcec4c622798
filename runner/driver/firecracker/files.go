package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
)

// These put files in a jail, and must run on its thread.

func (j *jail) addGuest(guest driver.Guest) error {
	return errors.Join(j.share("the kernel", guest.Kernel, kernelFile), j.share("the initramfs", guest.Initramfs, initramfsFile))
}

func (j *jail) addDisks(ctx context.Context, spec driver.Spec, from template.Files) (err error) {
	if err := j.share("the root disk", spec.RootDisk, rootFile); err != nil {
		return err
	}
	if j.tracker.Disk, err = j.addScratch(diskFile); err != nil {
		return err
	}
	return j.tracker.FillDisk(ctx, spec, from)
}

// addCaptureFile makes the file for the devices' state. The runner holds it open, and so
// never has to follow a name that the monitor could change.
func (j *jail) addCaptureFile() (err error) {
	if j.tracker.Devices, err = os.OpenFile(j.path(captureFile), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	return j.tracker.Devices.Chown(j.uid(), j.uid())
}

// share shows the monitor a file that it cannot change.
func (j *jail) share(what, source, name string) error {
	info, err := os.Stat(source)
	if err != nil {
		return fmt.Errorf("open %s: %w", what, err)
	}
	if !info.Mode().IsRegular() || info.Mode()&0o004 == 0 {
		return fmt.Errorf("open %s: %s has mode %v, and the jail needs a file that others may read", what, source, info.Mode())
	}
	return j.bind(source, name, unix.MS_RDONLY)
}

// addScratch makes an empty file that the monitor owns. Its mount is its only name, so it
// vanishes with the jail.
func (j *jail) addScratch(name string) (*os.File, error) {
	f, err := os.CreateTemp(j.runDir, "disk")
	if err != nil {
		return nil, fmt.Errorf("make a file for the machine: %w", err)
	}
	if err := errors.Join(j.bind(f.Name(), name, 0), os.Remove(f.Name())); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	if err := f.Chown(j.uid(), j.uid()); err != nil {
		return nil, errors.Join(fmt.Errorf("give %s to user %d: %w", name, j.uid(), err), f.Close())
	}
	return f, nil
}

func (j *jail) bind(source, name string, flags uintptr) error {
	target := filepath.Join(j.root, name)
	err := os.WriteFile(target, nil, 0o600)
	if err == nil {
		err = unix.Mount(source, target, "", unix.MS_BIND, "")
	}
	if err == nil { // a new bind mount ignores its flags
		err = unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|flags, "")
	}
	if err != nil {
		return fmt.Errorf("mount %s in the jail: %w", source, err)
	}
	return nil
}
