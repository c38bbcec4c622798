package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// folder is an open directory of the tree. Working relative to it follows no
// symbolic link, and reaches paths that are too long for one system call.
type folder struct {
	fd   int
	path string // within the tree; "" for the root
}

func openRoot(root string) (folder, error) {
	fd, err := unix.Open(root, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return folder{}, &fs.PathError{Op: "open", Path: root, Err: err}
	}
	return folder{fd: fd}, nil
}

func (d folder) Close() error { return unix.Close(d.fd) }

func (d folder) join(name string) string { return d.path + "/" + name }

// wrap names the operation and the path in err, which may be nil.
func (d folder) wrap(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %.200q: %w", op, d.join(name), err)
}

func (d folder) open(name string, flags int) (int, error) {
	fd, err := unix.Openat(d.fd, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	return fd, d.wrap("open", name, err)
}

func (d folder) enter(name string) (folder, error) {
	fd, err := d.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	return folder{fd: fd, path: d.join(name)}, err
}

func (d folder) openFile(name string, flags int) (*os.File, error) {
	fd, err := d.open(name, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), d.join(name)), nil
}

func (d folder) stat(name string, st *unix.Stat_t) error {
	return d.wrap("stat", name, unix.Fstatat(d.fd, name, st, unix.AT_SYMLINK_NOFOLLOW))
}

// names lists the folder in order, using buf as scratch space.
func (d folder) names(buf []byte) ([]string, error) {
	var names []string
	for {
		n, err := unix.ReadDirent(d.fd, buf)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, d.wrap("list", "", err)
		case len(names) > maxPaths:
			return nil, errTooMany
		case n == 0:
			slices.Sort(names)
			return slices.Compact(names), nil // a name that is replaced meanwhile may come twice
		default:
			_, _, names = unix.ParseDirent(buf[:n], -1, names)
		}
	}
}

// address gives a path to name for the calls that take no folder. A path from
// the root would not do: during a live scan, a folder on it may become a link.
func (d folder) address(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", d.fd, name)
}
