package tree

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

var typeOfKind = map[Kind]uint32{FIFO: unix.S_IFIFO, CharDevice: unix.S_IFCHR, BlockDevice: unix.S_IFBLK}

// restorer writes one stream into an empty folder.
type restorer struct {
	dec  *Decoder
	open []level // from the root down to the folder being filled
}

type level struct {
	folder
	node  *node
	entry *Entry
}

// restore fills root from r, and returns the index of what it wrote.
func restore(root string, r io.Reader) (_ *node, err error) {
	dec, err := NewDecoder(r)
	if err != nil {
		return nil, err
	}
	top, err := openRoot(root)
	if err != nil {
		return nil, err
	}
	index := &node{}
	rs := &restorer{dec: dec, open: []level{{folder: top, node: index}}}
	defer func() {
		for _, l := range rs.open {
			closeInto(&err, l)
		}
	}()
	for e, err := range dec.Entries() {
		if err == nil {
			err = rs.add(e)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := rs.leaveFor("/"); err != nil {
		return nil, err
	}
	return index, stampAll(top, index)
}

func (rs *restorer) add(e *Entry) error {
	if err := rs.leaveFor(e.Path); err != nil {
		return err
	}
	parent := rs.open[len(rs.open)-1]
	dir, name := Split(e.Path)
	if dir != parent.path {
		return fmt.Errorf("create %.200q: its folder is not in the stream", e.Path)
	}
	n := &node{name: strings.Clone(name)} // a copy, or the index would hold on to every whole path
	parent.node.children = append(parent.node.children, n)
	return rs.create(parent.folder, n, e)
}

// leaveFor finishes the open folders that path is not in. A folder gets its
// attributes last: filling it would change its time, and its default ACL and
// setgid bit would be inherited by its contents.
func (rs *restorer) leaveFor(path string) error {
	for i := len(rs.open) - 1; !Below(path, rs.open[i].path); i-- {
		l := rs.open[i]
		rs.open = rs.open[:i]
		if err := errors.Join(l.Close(), rs.open[i-1].setAttrs(l.node.name, l.entry)); err != nil {
			return err
		}
	}
	return nil
}

func (rs *restorer) create(d folder, n *node, e *Entry) error {
	var err error
	switch e.Kind {
	case Dir:
		return rs.createDir(d, n, e)
	case HardLink:
		n.link = e.Target
		return d.wrap("link", n.name, link(rs.open[0].folder, e.Target[1:], d, n.name))
	case Whiteout:
		return d.wrap("delete", n.name, unix.Mknodat(d.fd, n.name, unix.S_IFCHR, 0))
	case File:
		err = rs.createFile(d, n, e.Size)
	case Symlink:
		err = unix.Symlinkat(e.Target, d.fd, n.name)
	case FIFO, CharDevice, BlockDevice:
		err = unix.Mknodat(d.fd, n.name, typeOfKind[e.Kind]|0o600, int(unix.Mkdev(e.Major, e.Minor)))
	default:
		err = errors.New("the stream holds changes, not a whole tree")
	}
	if err != nil {
		return d.wrap("create", n.name, err)
	}
	return d.setAttrs(n.name, e)
}

func (rs *restorer) createDir(parent folder, n *node, e *Entry) error {
	if err := unix.Mkdirat(parent.fd, n.name, 0o700); err != nil {
		return parent.wrap("create", n.name, err)
	}
	d, err := parent.enter(n.name)
	if err == nil {
		rs.open = append(rs.open, level{d, n, e})
	}
	return err
}

func (rs *restorer) createFile(d folder, n *node, size int64) (err error) {
	f, err := d.openFile(n.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	defer closeInto(&err, f)
	for b, err := range rs.dec.Blocks() {
		if err != nil {
			return err
		}
		if b.Data == nil {
			return errors.New("the stream lacks the data of a block")
		}
		if err := writeSparse(f, b.Data, b.Offset); err != nil {
			return err
		}
		if b.Size >= minSummed && b.Sum != (Sum{}) {
			n.sums = append(n.sums, b.Sum)
		}
	}
	return f.Truncate(size)
}

// link makes name in to another name for target, which is relative to from.
func link(from folder, target string, to folder, name string) (err error) {
	first, rest, deeper := strings.Cut(target, "/")
	if !deeper {
		return unix.Linkat(from.fd, target, to.fd, name, 0)
	}
	d, err := from.enter(first)
	if err != nil {
		return err
	}
	defer closeInto(&err, d)
	return link(d, rest, to, name)
}

// stampAll stamps all that is below n. It is a pass of its own because a later
// hard link changes the stamp of an earlier file.
func stampAll(d folder, n *node) error {
	for _, child := range n.children {
		var st unix.Stat_t
		if err := d.stat(child.name, &st); err != nil {
			return err
		}
		child.stamp = stampOf(&st)
		if err := child.stamp.awaitTick(); err != nil {
			return err
		}
		if len(child.children) == 0 {
			continue
		}
		sub, err := d.enter(child.name)
		if err != nil {
			return err
		}
		if err := errors.Join(stampAll(sub, child), sub.Close()); err != nil {
			return err
		}
	}
	return nil
}
