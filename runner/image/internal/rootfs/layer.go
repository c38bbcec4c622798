package rootfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"

	// maxFileSize stays below the size at which tar2ext4 needs a second extent
	// block, whose entries it miscounts.
	maxFileSize = 40 << 30
)

// ErrTooLarge means that the layers hold more than the tree accepts.
var ErrTooLarge = errors.New("too large")

// Apply lays an uncompressed layer over the tree. It stops reading at the
// tar's end marker. After an error the tree is of no further use.
func (t *Tree) Apply(layer io.Reader) error {
	t.layer++
	r := tar.NewReader(layer)
	for {
		hdr, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read tar: %w", err)
		}
		if err := t.applyEntry(hdr, r); err != nil {
			return fmt.Errorf("entry %.200q: %w", hdr.Name, err)
		}
	}
}

// split cleans a name from a tar, in which ".." stops at the root.
func split(name string) (dir, base string) {
	return path.Split(path.Clean("/" + name))
}

func (t *Tree) applyEntry(hdr *tar.Header, content io.Reader) error {
	dir, base := split(hdr.Name)
	switch {
	case hdr.Typeflag == tar.TypeXGlobalHeader:
		return nil
	case strings.Contains(dir, "/"+whiteoutPrefix): // AUFS's own bookkeeping
		return nil
	case strings.HasPrefix(base, whiteoutPrefix):
		return t.whiteout(dir, base)
	}
	n, err := t.nodeFor(hdr, content)
	if err != nil {
		return err
	}
	if base == "" {
		if !n.isFolder() {
			return errors.New("the root is not a folder")
		}
		n.children, t.root = t.root.children, n
		return nil
	}
	parent, err := t.makeFolder(dir)
	if err != nil {
		return err
	}
	if old := parent.child(base); old.isFolder() && n.isFolder() {
		n.children = old.children
	}
	return t.link(parent, base, n)
}

func (t *Tree) whiteout(dir, base string) error {
	parent, err := t.findFolder(dir)
	if err != nil || !parent.isFolder() {
		return err
	}
	if base == opaqueMarker {
		t.hideChildren(parent)
	} else {
		t.hide(parent, strings.TrimPrefix(base, whiteoutPrefix))
	}
	return nil
}

// nodeFor returns the inode that a tar entry describes or links to.
func (t *Tree) nodeFor(hdr *tar.Header, content io.Reader) (*node, error) {
	if hdr.Typeflag == tar.TypeLink {
		return t.linkTarget(hdr.Linkname)
	}
	xattrs, size, err := xattrsOf(hdr)
	if err != nil {
		return nil, err
	}
	n := &node{
		kind: hdr.Typeflag, mode: uint16(hdr.Mode & 0o7777),
		uid: uint32(hdr.Uid), gid: uint32(hdr.Gid),
		modTime: hdr.ModTime, xattrs: xattrs,
	}
	if n.modTime.Unix() < 0 { // tar2ext4 would turn it into a far future
		n.modTime = time.Unix(0, 0)
	}
	switch hdr.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		n.kind, n.offset, n.size = tar.TypeReg, t.stored, hdr.Size
		err = t.store(content, hdr.Size)
	case tar.TypeDir:
		n.children = map[string]entry{}
	case tar.TypeSymlink:
		n.target = strings.Clone(hdr.Linkname)
		if n.target == "" || len(n.target) > maxPath {
			err = fmt.Errorf("a symbolic link's target must have 1 to %d bytes", maxPath)
		}
	case tar.TypeChar, tar.TypeBlock:
		n.major, n.minor = uint32(hdr.Devmajor&0xfff), uint32(hdr.Devminor&0xfffff)
	case tar.TypeFifo:
	default:
		err = fmt.Errorf("unknown tar entry type %q", hdr.Typeflag)
	}
	if err != nil {
		return nil, err
	}
	return n, t.charge(size + len(n.target))
}

func (t *Tree) linkTarget(name string) (*node, error) {
	dir, base := split(name)
	parent, err := t.findFolder(dir)
	if err != nil {
		return nil, err
	}
	n := parent.child(base)
	if n == nil || n.isFolder() {
		return nil, fmt.Errorf("hard link to %.200q, which is missing or a folder", name)
	}
	return n, nil
}

// store appends a file's content to the scratch file. It goes by the declared size,
// since the holes of a sparse file take no room in the layer.
func (t *Tree) store(content io.Reader, size int64) error {
	if size > t.maxBytes-t.stored {
		return ErrTooLarge
	}
	if size > maxFileSize {
		return fmt.Errorf("a file may have at most %d GiB", maxFileSize>>30)
	}
	t.stored += size
	// Hiding the scratch file's ReadFrom saves a fresh buffer for every file.
	_, err := io.CopyBuffer(struct{ io.Writer }{t.scratch}, content, t.buf)
	return err
}
