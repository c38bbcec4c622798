package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
)

// These put files in a jail, and must run on its thread.

func (j *jail) addGuest(guest driver.Guest) error {
	return errors.Join(j.share("the kernel", guest.Kernel, kernelFile), j.share("the initramfs", guest.Initramfs, initramfsFile))
}

func (j *jail) addDisks(ctx context.Context, spec driver.Spec) error {
	if err := j.share("the root disk", spec.RootDisk, rootFile); err != nil {
		return err
	}
	return j.addDisk(diskFile, func(disk *os.File) error { return vmm.FormatDisk(ctx, disk, spec.Disk) })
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

// addDisk makes a disk that the monitor owns. Its mount is its only name, so it vanishes
// with the jail.
func (j *jail) addDisk(name string, fill func(*os.File) error) (err error) {
	disk, err := os.CreateTemp(j.runDir, "disk")
	if err != nil {
		return fmt.Errorf("create the writable disk: %w", err)
	}
	defer func() { err = errors.Join(err, disk.Close()) }()
	if err := errors.Join(j.bind(disk.Name(), name, 0), os.Remove(disk.Name())); err != nil {
		return err
	}
	if err := disk.Chown(j.uid(), j.uid()); err != nil {
		return fmt.Errorf("give the writable disk to user %d: %w", j.uid(), err)
	}
	return fill(disk)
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
