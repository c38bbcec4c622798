// Package rootfs flattens an image's layers into an ext4 file.
//
// Names and attributes live in memory and contents in one scratch file, so no
// path from an image ever reaches the host's file system.
//
// Layers apply by the OCI rules for whiteouts and opaque folders. Replacing one name of
// a hard link leaves the other names alone. A path through a linked folder lands in the
// link's target, and ".." stops at the root. A missing parent belongs to root, with
// mode 0755. Owners, modes, times, devices, pipes and about 4 KiB of extended
// attributes a file are kept, except security.selinux and trusted.overlay.*. Sparse
// files are stored in full.
//
// The tests compare the result with umoci's on generated layers. For a longer run, pass
// -run Umoci -stacks 300.
package rootfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// Linux's limits, which a guest could not get past either.
const (
	maxName     = 255
	maxPath     = 4095
	maxSymlinks = 40
)

const (
	// maxMetadata bounds the memory that one image's names and attributes take.
	maxMetadata = 256 << 20
	// entryCost is roughly the memory of a node and its entry, strings aside.
	entryCost = 200
)

// A Scratch holds the contents of files until the last layer has been applied.
type Scratch interface {
	io.Writer
	io.ReaderAt
}

// A Tree is the file system that the layers applied so far add up to.
type Tree struct {
	root     *node
	layer    int // counts from 1
	scratch  Scratch
	stored   int64
	maxBytes int64
	metadata int
	buf      []byte
}

// A node is an inode. The names of a hard link share one, so replacing or
// deleting one name leaves the others as they were.
type node struct {
	kind         byte // a tar type flag
	mode         uint16
	uid, gid     uint32
	major, minor uint32
	modTime      time.Time
	offset, size int64 // of a regular file's content in the scratch file
	target       string
	xattrs       map[string]string
	children     map[string]entry // nil unless a folder
}

// An entry is a name in a folder.
type entry struct {
	*node
	// layer is the last one that wrote this name or anything under it.
	// A whiteout never hides an entry of its own layer, even an earlier one.
	layer int
}

// New returns an empty tree that accepts up to maxBytes of file contents.
func New(scratch Scratch, maxBytes int64) *Tree {
	return &Tree{root: impliedFolder(), scratch: scratch, maxBytes: maxBytes, buf: make([]byte, 256<<10)}
}

func impliedFolder() *node {
	return &node{kind: tar.TypeDir, mode: 0o755, modTime: time.Unix(0, 0), children: map[string]entry{}}
}

func (n *node) isFolder() bool { return n != nil && n.kind == tar.TypeDir }

// child is nil if n has no such entry, or is itself nil.
func (n *node) child(name string) *node {
	if n == nil {
		return nil
	}
	return n.children[name].node
}

// resolve follows the symbolic links in a folder's path as a process chrooted
// into the tree would, and returns the real path's elements. They need not exist.
func (t *Tree) resolve(path string) ([]string, error) {
	var names []string
	nodes := []*node{t.root} // nodes[i] is the node at names[:i]
	for links := 0; path != ""; {
		var name string
		name, path, _ = strings.Cut(path, "/")
		switch n := nodes[len(names)].child(name); {
		case name == "" || name == ".":
		case name == "..":
			up := max(len(names)-1, 0)
			names, nodes = names[:up], nodes[:up+1]
		case n != nil && n.kind == tar.TypeSymlink:
			if links++; links > maxSymlinks {
				return nil, errors.New("too many levels of symbolic links")
			}
			if strings.HasPrefix(n.target, "/") {
				names, nodes = names[:0], nodes[:1]
			}
			path = n.target + "/" + path
		default:
			names, nodes = append(names, name), append(nodes, n)
		}
	}
	if len(strings.Join(names, "/")) > maxPath {
		return nil, fmt.Errorf("path is longer than %d bytes", maxPath)
	}
	return names, nil
}

// findFolder returns the node that a folder's path leads to, or nil.
func (t *Tree) findFolder(path string) (*node, error) {
	names, err := t.resolve(path)
	if err != nil {
		return nil, err
	}
	n := t.root
	for _, name := range names {
		n = n.child(name)
	}
	return n, nil
}

// makeFolder returns the folder at path, which it creates if need be.
func (t *Tree) makeFolder(path string) (*node, error) {
	names, err := t.resolve(path)
	if err != nil {
		return nil, err
	}
	dir := t.root
	for _, name := range names {
		next := dir.child(name)
		if !next.isFolder() {
			next = impliedFolder()
		}
		if err := t.link(dir, name, next); err != nil {
			return nil, err
		}
		dir = next
	}
	return dir, nil
}

// link gives n a name in dir, on behalf of the current layer.
func (t *Tree) link(dir *node, name string, n *node) error {
	if len(name) > maxName {
		return fmt.Errorf("name is longer than %d bytes", maxName)
	}
	if dir.child(name) != n {
		if err := t.charge(entryCost + len(name)); err != nil {
			return err
		}
	}
	// A substring would keep its whole tar header alive.
	dir.children[strings.Clone(name)] = entry{n, t.layer}
	return nil
}

func (t *Tree) charge(bytes int) error {
	if t.metadata += bytes; t.metadata > maxMetadata {
		return errors.New("the image has too many files; the limit is about a million")
	}
	return nil
}

// hide removes what lower layers put at or under a name.
func (t *Tree) hide(dir *node, name string) {
	e, ok := dir.children[name]
	if !ok || e.layer < t.layer {
		delete(dir.children, name)
		return
	}
	t.hideChildren(e.node)
}

func (t *Tree) hideChildren(dir *node) {
	for name := range dir.children {
		t.hide(dir, name)
	}
}
