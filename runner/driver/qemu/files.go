package qemu

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
)

// The files that QEMU inherits. One that just boots has no use for the last.
const (
	rootFile = iota
	diskFile
	controlFile
	resetFile
	networkFile
	qmpFile
	devicesFile
	memoryFile
	fileCount
)

type inherited [fileCount]*os.File

// fd is the descriptor under which QEMU finds an inherited file.
func fd(file int) int { return 3 + file }

// filler gives a tracker its Memory, and may fill its other files.
type filler func(*vmm.RunDir, *vmm.Tracker) error

// addStorage makes the disks, the memory and the file for the devices' state.
func (files *inherited) addStorage(runDir *vmm.RunDir, t *vmm.Tracker, spec driver.Spec, role role, fill filler) (err error) {
	size, root := spec.Disk, spec.RootDisk
	if t.Disk, err = runDir.NewFile(); err != nil {
		return err
	}
	if role == saving {
		size, root = template.DiskSize, fmt.Sprintf("/proc/self/fd/%d", t.Disk.Fd())
	}
	if files[rootFile], err = os.Open(root); err != nil {
		return fmt.Errorf("open the root disk: %w", err)
	}
	if err := t.Disk.Truncate(size); err != nil {
		return fmt.Errorf("size the writable disk: %w", err)
	}
	devices, err := unix.MemfdCreate("devices", unix.MFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("make a file for the devices' state: %w", err)
	}
	if t.Devices = os.NewFile(uintptr(devices), "devices"); fill != nil {
		err = fill(runDir, t)
	}
	files[diskFile], files[devicesFile], files[memoryFile] = t.Disk, t.Devices, t.Memory
	return err
}

// close closes those that only QEMU needs. The rest are the tracker's.
func (files *inherited) close() {
	for _, file := range []int{rootFile, controlFile, resetFile, networkFile, qmpFile} {
		_ = files[file].Close() // Nothing was written through these, and some may be nil.
	}
}
