package tree

import (
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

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
		if strings.HasPrefix(name, overlayPrefix) && !strings.HasPrefix(name, nestedPrefix) && name != opaqueXattr {
			continue // the overlay's own notes, which hold only for this mount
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
