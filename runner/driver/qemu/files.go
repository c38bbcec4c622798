package qemu

import (
	"fmt"
	"os"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/driver/template"
)

// The files that QEMU inherits. One that just boots has no use for the last two.
const (
	rootFile = iota
	diskFile
	controlFile
	resetFile
	networkFile
	qmpFile
	memoryFile
	fileCount
)

type inherited [fileCount]*os.File

// fd is the descriptor under which QEMU finds an inherited file.
func fd(file int) int { return 3 + file }

func (files *inherited) addDisks(runDir *vmm.RunDir, spec driver.Spec, role role) (err error) {
	if files[diskFile], err = runDir.NewFile(); err != nil {
		return err
	}
	if role == saving {
		files[rootFile] = files[diskFile]
		return files[diskFile].Truncate(template.DiskSize)
	}
	if files[rootFile], err = os.Open(spec.RootDisk); err != nil {
		return fmt.Errorf("open the root disk: %w", err)
	}
	if err := files[diskFile].Truncate(spec.Disk); err != nil {
		return fmt.Errorf("size the writable disk: %w", err)
	}
	return nil
}

func (files *inherited) close() {
	for _, f := range files {
		_ = f.Close() // Nothing was written through these, and some may be nil.
	}
}
