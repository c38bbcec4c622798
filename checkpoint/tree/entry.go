package tree

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The limits of the stream.
const (
	BlockSize = 256 << 10 // bytes in a Block
	maxPath   = 16 << 10  // bytes in a path or a link's target
	MaxDepth  = 1024      // names in a path
	maxXattrs = 128 << 10 // bytes in the extended attributes of one file

	maxName = 255
)

// Kind says what an Entry is. The values are stored.
type Kind byte

// The kinds of entry.
const (
	File        Kind = 'f'
	Dir         Kind = 'd'
	Symlink     Kind = 'l'
	FIFO        Kind = 'p'
	CharDevice  Kind = 'c'
	BlockDevice Kind = 'b'
	HardLink    Kind = 'h' // another name for the earlier entry at Target; it has no attributes of its own
	Whiteout    Kind = 'w' // whatever the image has at this path is deleted
	Gone        Kind = 'x' // what earlier streams said of this path and those below it no longer holds
)

// Entry describes one path.
type Entry struct {
	Path         string // absolute and clean, never "/"; any bytes but NUL
	Kind         Kind
	Mode         uint32 // permissions with setuid, setgid and sticky, as in chmod(2)
	UID, GID     uint32
	ModTime      time.Time // zero: not recorded
	Size         int64     // of a File; what its blocks do not cover is a hole
	Target       string    // of a Symlink or a HardLink
	Major, Minor uint32    // of a device
	Opaque       bool      // a Dir that hides what the image has below it
	Xattrs       []Xattr
}

// Xattr is an extended attribute.
type Xattr struct{ Name, Value string }

// Sum is the SHA-256 of a block's data.
type Sum [sha256.Size]byte

// Block is a stretch of a file. It has Data, a Sum, or both; a Sum alone stands
// for data that the receiver already holds.
type Block struct {
	Offset int64
	Size   int
	Sum    Sum
	Data   []byte
}

// Equal reports whether e and o say the same.
func (e *Entry) Equal(o *Entry) bool {
	return e.Path == o.Path && e.Kind == o.Kind && e.Mode == o.Mode &&
		e.UID == o.UID && e.GID == o.GID && e.ModTime.Equal(o.ModTime) &&
		e.Size == o.Size && e.Target == o.Target && e.Major == o.Major && e.Minor == o.Minor &&
		e.Opaque == o.Opaque && slices.Equal(e.Xattrs, o.Xattrs)
}

// Compare orders paths as a stream does: by name within a folder, and each
// folder directly before its contents.
func Compare(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

// Below reports whether path lies inside dir, at any depth. The root is "".
func Below(path, dir string) bool {
	return len(path) > len(dir) && path[len(dir)] == '/' && path[:len(dir)] == dir
}

// Split cuts an entry's path into its folder and its name. The root is "".
func Split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:i], path[i+1:]
}

func (e *Entry) validate() error {
	if err := validatePath(e.Path); err != nil {
		return err
	}
	switch e.Kind {
	case File, Dir, FIFO, CharDevice, BlockDevice, Whiteout, Gone:
	case Symlink:
		if e.Target == "" || len(e.Target) > maxPath || strings.Contains(e.Target, "\x00") {
			return errors.New("the link's target is not a path")
		}
	case HardLink:
		if err := validatePath(e.Target); err != nil {
			return fmt.Errorf("the link's target: %w", err)
		}
	default:
		return fmt.Errorf("unknown kind %q", byte(e.Kind))
	}
	if e.Mode > 0o7777 {
		return fmt.Errorf("invalid mode %#o", e.Mode)
	}
	if e.Size < 0 || e.Size > 0 && e.Kind != File {
		return fmt.Errorf("invalid size %d", e.Size)
	}
	return validateXattrs(e.Xattrs)
}

func validatePath(path string) error {
	switch {
	case len(path) > maxPath:
		return fmt.Errorf("the path is longer than %d bytes", maxPath)
	case strings.Count(path, "/") > MaxDepth:
		return fmt.Errorf("the path is more than %d folders deep", MaxDepth)
	case !strings.HasPrefix(path, "/"):
		return errors.New("the path is not absolute")
	}
	for name := range strings.SplitSeq(path[1:], "/") {
		if name == "." || name == ".." || !validName(name) {
			return fmt.Errorf("the path holds the invalid name %.40q", name)
		}
	}
	return nil
}

func validateXattrs(xattrs []Xattr) error {
	size := 0
	for _, x := range xattrs {
		if !validName(x.Name) {
			return fmt.Errorf("invalid extended attribute %.40q", x.Name)
		}
		size += len(x.Name) + len(x.Value)
	}
	if size > maxXattrs {
		return fmt.Errorf("the extended attributes are larger than %d bytes", maxXattrs)
	}
	return nil
}

func validName(name string) bool {
	return name != "" && len(name) <= maxName && !strings.Contains(name, "\x00")
}
