package vmm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/internal/cgroup"
)

const (
	cellPrefix = "vm-"
	// cgroupLink, in a cell, points to its cgroup. The runner that sweeps it up
	// may itself run elsewhere in the hierarchy.
	cgroupLink = "cgroup"
	// freezerLink points to a second cgroup, where the first cannot be frozen.
	freezerLink = "freezer"
)

// Cell is one machine's place on the host: a private folder, and the cgroup of
// the monitor started in it. Its owner holds a lock on the folder, which is
// how Sweep tells it from a leftover.
type Cell struct {
	// Dir is for the driver's own files. Its base name is unique and can serve as an id.
	Dir string
	// Fork, if set, is called in place of cmd.Start, on a thread that ends
	// with the monitor.
	Fork func(cmd *exec.Cmd) error

	lock    *os.File
	janitor *exec.Cmd
}

// NewCell makes a cell under root.
func NewCell(root string) (_ *Cell, err error) {
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, fmt.Errorf("make the machines' folder: %w", err)
	}
	// Keeps Sweep away while the new folder is still unlocked.
	guard, err := lockDir(root, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, unlock(guard)) }()

	dir, err := os.MkdirTemp(root, cellPrefix)
	if err != nil {
		return nil, fmt.Errorf("make a machine's folder: %w", err)
	}
	lock, err := lockDir(dir, unix.LOCK_EX)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return &Cell{Dir: dir, lock: lock}, nil
}

// Remove deletes the cell and its cgroups. The monitor must have ended.
func (c *Cell) Remove() error {
	var err error
	for _, link := range []string{cgroupLink, freezerLink} {
		if path, linkErr := os.Readlink(filepath.Join(c.Dir, link)); linkErr == nil {
			err = errors.Join(err, cgroup.Remove(path))
		}
	}
	if err == nil { // otherwise the links stay, for the next sweep
		err = os.RemoveAll(c.Dir)
	}
	return errors.Join(err, c.dismissJanitor(), unlock(c.lock))
}

// Sweep removes the cells under root whose owners are dead. It is safe while
// other processes run machines there.
func Sweep(root string) error {
	guard, err := lockDir(root, unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	names, err := fs.Glob(os.DirFS(root), cellPrefix+"*")
	errs := []error{err}
	for _, name := range names {
		dir := filepath.Join(root, name)
		switch lock, err := lockDir(dir, unix.LOCK_EX|unix.LOCK_NB); {
		case err == nil:
			errs = append(errs, (&Cell{Dir: dir, lock: lock}).Remove())
		case !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist):
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, unlock(guard))...)
}

func lockDir(dir string, how int) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", dir, err), f.Close())
	}
	return f, nil
}

// unlock does not leave it to Close: a child between fork and exec shares the lock.
func unlock(f *os.File) error {
	return errors.Join(unix.Flock(int(f.Fd()), unix.LOCK_UN), f.Close())
}
