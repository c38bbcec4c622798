package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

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

const (
	overlayPrefix = "trusted.overlay."
	opaqueXattr   = overlayPrefix + "opaque"
	// nestedPrefix is how an overlay stores the attributes of one mounted on top of it.
	nestedPrefix = overlayPrefix + "overlay."
)

var kindOfType = map[uint32]Kind{
	unix.S_IFREG: File, unix.S_IFDIR: Dir, unix.S_IFLNK: Symlink,
	unix.S_IFIFO: FIFO, unix.S_IFCHR: CharDevice, unix.S_IFBLK: BlockDevice,
}

// kindOf reports false for a socket, which means nothing without its process.
func kindOf(st *unix.Stat_t) (Kind, bool) {
	kind, ok := kindOfType[st.Mode&unix.S_IFMT]
	if kind == CharDevice && st.Rdev == 0 {
		return Whiteout, true
	}
	return kind, ok
}

// describe builds the entry for name, using buf as scratch space.
func (d folder) describe(name string, kind Kind, st *unix.Stat_t, buf []byte) (*Entry, error) {
	e := &Entry{Path: d.join(name), Kind: kind}
	switch kind {
	case Whiteout:
		return e, nil
	case File:
		e.Size = st.Size
	case CharDevice, BlockDevice:
		e.Major, e.Minor = unix.Major(st.Rdev), unix.Minor(st.Rdev)
	case Symlink:
		n, err := unix.Readlinkat(d.fd, name, buf)
		if err != nil {
			return nil, d.wrap("read link", name, err)
		}
		e.Target = string(buf[:n])
	}
	e.Mode, e.UID, e.GID, e.ModTime = st.Mode&0o7777, st.Uid, st.Gid, time.Unix(st.Mtim.Unix())
	return e, d.wrap("read the extended attributes of", name, readXattrs(d.address(name), e, buf))
}

// isBookkeeping reports whether an attribute is an overlay's own, and holds only for its present mount.
// The root's overlay sets neither metacopy nor redirect. One in a container store may, to say where a file's data is.
func isBookkeeping(name string) bool {
	meaningful := []string{opaqueXattr, overlayPrefix + "metacopy", overlayPrefix + "redirect"}
	return strings.HasPrefix(name, overlayPrefix) && !strings.HasPrefix(name, nestedPrefix) && !slices.Contains(meaningful, name)
}

func readXattrs(address string, e *Entry, buf []byte) error {
	// Asking for the size first spares the kernel a large buffer for the many files with none.
	n, err := unix.Llistxattr(address, nil)
	if errors.Is(err, unix.ENOTSUP) || err == nil && n == 0 {
		return nil
	}
	if n, err = unix.Llistxattr(address, buf); err != nil {
		return err
	}
	names := strings.FieldsFunc(string(buf[:n]), func(r rune) bool { return r == 0 })
	slices.Sort(names)
	for _, name := range names {
		if isBookkeeping(name) {
			continue
		}
		if n, err = unix.Lgetxattr(address, name, buf); err != nil {
			return err
		}
		if value := string(buf[:n]); name == opaqueXattr {
			e.Opaque = value == "y"
		} else {
			e.Xattrs = append(e.Xattrs, Xattr{name, value})
		}
	}
	return nil
}

// setAttrs gives name the attributes of e. The owner comes first, because
// changing it clears setuid bits and capabilities.
func (d folder) setAttrs(name string, e *Entry) error {
	if err := unix.Fchownat(d.fd, name, int(e.UID), int(e.GID), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return d.wrap("set the owner of", name, err)
	}
	xattrs := e.Xattrs
	if e.Opaque {
		xattrs = append(xattrs, Xattr{opaqueXattr, "y"})
	}
	for _, x := range xattrs {
		if err := unix.Lsetxattr(d.address(name), x.Name, []byte(x.Value), 0); err != nil {
			return d.wrap("set "+x.Name+" on", name, err)
		}
	}
	if e.Kind != Symlink {
		if err := unix.Fchmodat(d.fd, name, e.Mode, 0); err != nil {
			return d.wrap("set the mode of", name, err)
		}
	}
	if e.ModTime.IsZero() {
		return nil
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: e.ModTime.Unix(), Nsec: int64(e.ModTime.Nanosecond())}}
	return d.wrap("set the time of", name, unix.UtimesNanoAt(d.fd, name, times, unix.AT_SYMLINK_NOFOLLOW))
}
