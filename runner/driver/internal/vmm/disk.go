package vmm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

// FormatDisk turns an empty file into a sparse ext4 disk of the given size.
func FormatDisk(ctx context.Context, disk *os.File, size int64) error {
	defer span.Start(ctx, "disk")()
	mke2fs, err := driver.FindProgram("mke2fs")
	if err != nil {
		return fmt.Errorf("format the writable disk: %w; install e2fsprogs", err)
	}
	if err := disk.Truncate(size); err != nil {
		return fmt.Errorf("size the writable disk: %w", err)
	}
	// The disk never outlives a boot, so it needs no journal, spare superblocks,
	// checksums or room to grow. Holes read as zeros, so nothing is cleared.
	cmd := exec.CommandContext(ctx, mke2fs, "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "16384", "-m", "0",
		"-O", "none,ext_attr,filetype,dir_index,extent,flex_bg,sparse_super,sparse_super2,large_file,huge_file,dir_nlink,extra_isize,64bit,uninit_bg",
		"-E", "lazy_itable_init=1,num_backup_sb=0,root_owner=0:0", "/proc/self/fd/3")
	cmd.Env = []string{}
	cmd.ExtraFiles = []*os.File{disk}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("format the writable disk: %w: %s", cmp.Or(context.Cause(ctx), err), bytes.TrimSpace(out))
	}
	return nil
}

// NewFile returns an empty file that has no name, and so vanishes with the last
// process that holds it open.
func (d *RunDir) NewFile() (*os.File, error) {
	f, err := os.CreateTemp(d.Path, "disk")
	if err != nil {
		return nil, fmt.Errorf("make a file for the machine: %w", err)
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
