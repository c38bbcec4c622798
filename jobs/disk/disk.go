// Package disk tells when a daemon's own disk is too full to take more work.
package disk

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/schemas"
)

// reserve is left for the work under way to finish in.
const reserve = 64 * schemas.MiB

// ErrFull means that a disk has less than its reserve free.
var ErrFull = errors.New("the disk is full")

// HasRoom returns ErrFull if the disk of a folder is. One that cannot be
// measured passes, and leaves it to a write to fail.
func HasRoom(dir string) error {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil || stat.Blocks == 0 {
		return nil
	}
	if free := schemas.Size(stat.Bavail) * schemas.Size(stat.Bsize); free < reserve {
		return fmt.Errorf("%w: --dir has %s free, and needs %s", ErrFull, free, reserve)
	}
	return nil
}
