package tree

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// maxPaths bounds the index, and with it the memory that a task can make its scans use.
const maxPaths = 500_000

var errTooMany = fmt.Errorf("there are more than %d files: delete some, keep them in /tmp, or narrow persist", maxPaths)

// errChanged means that a path changed before a live scan could describe it.
var errChanged = errors.New("changed during the scan")

// scanner is one walk over a tree. An unchanged path costs it one stat.
type scanner struct {
	tree  *Tree
	enc   *Encoder
	buf   []byte
	paths int
	names map[uint64]string // the first name of each inode that has several
	held  map[Sum]bool      // the blocks that the receiver holds; filled when first needed

	// synced is set for a live scan, to just before the file system was synced. A
	// path that has changed since then may change further without getting another stamp.
	synced  time.Time
	reading time.Duration // spent on changed paths
}

// run writes how t differs from t.base, and returns the new index.
func (s *scanner) run(t *Tree, enc *Encoder) (_ *node, err error) {
	root, err := openRoot(t.root)
	if err != nil {
		return nil, err
	}
	defer closeInto(&err, root)
	s.tree, s.enc, s.buf, s.names = t, enc, make([]byte, BlockSize), map[uint64]string{}
	children, err := s.walk(root, t.base.children, true)
	return &node{children: children}, err
}

func (s *scanner) live() bool { return !s.synced.IsZero() }

// vanished reports whether err only says that a path went away under a live scan.
func (s *scanner) vanished(err error) bool { return s.live() && errors.Is(err, unix.ENOENT) }

// changedSince reports whether name has changed under a live scan since it had
// the status st, which excuses a failure to read it.
func (s *scanner) changedSince(d folder, name string, st *unix.Stat_t) bool {
	if !s.live() {
		return false
	}
	var now unix.Stat_t
	return s.vanished(d.stat(name, &now)) || stampOf(&now) != stampOf(st)
}

func (s *scanner) recent(st *unix.Stat_t) bool {
	return s.live() && st.Ctim.Nano() >= s.synced.UnixNano()
}

// walk visits the contents of d, which were old. Unless d itself has changed,
// its names are the same and it need not be listed.
func (s *scanner) walk(d folder, old []*node, changed bool) ([]*node, error) {
	present := old
	if changed {
		var err error
		if present, err = s.list(d); err != nil && !s.vanished(err) {
			return nil, err
		}
	}
	if s.paths += len(present); s.paths > maxPaths {
		return nil, errTooMany
	}
	children := make([]*node, 0, len(present))
	for was, is := range pairs(old, present) {
		var n *node
		var err error
		if is != nil {
			n, err = s.visit(d, is.name, was)
		}
		if err == nil && n == nil && was != nil {
			err = s.enc.Entry(&Entry{Path: d.join(was.name), Kind: Gone})
		}
		if err != nil {
			return nil, err
		}
		if n != nil {
			children = append(children, n)
		}
	}
	return children, nil
}

func (s *scanner) list(d folder) ([]*node, error) {
	names, err := d.names(s.buf)
	var nodes []*node
	for _, name := range names {
		if s.tree.wanted(d.join(name)) {
			nodes = append(nodes, &node{name: name})
		}
	}
	return nodes, err
}

// visit sends name if it differs from was, which may be nil, and returns its
// node, or nil for what cannot be saved.
func (s *scanner) visit(d folder, name string, was *node) (*node, error) {
	var st unix.Stat_t
	if err := d.stat(name, &st); s.vanished(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	kind, ok := kindOf(&st)
	if !ok {
		return nil, nil
	}
	if was == nil {
		was = &node{}
	}
	now, link := stampOf(&st), s.earlierName(d, name, kind, &st)
	n := was
	if was.stamp != now || was.link != link {
		n = &node{name: name, stamp: now, link: link}
		if s.recent(&st) {
			n.stamp = stamp{}
		}
		if err := s.send(d, n, kind, &st); errors.Is(err, errChanged) {
			// Its name stays in the index, since its folder may not be listed again.
			delete(s.names, st.Ino)
			return &node{name: name}, s.enc.Entry(&Entry{Path: d.join(name), Kind: Gone})
		} else if err != nil {
			return nil, err
		}
	}
	if kind == Dir {
		return s.descend(d, n, was, &st)
	}
	return n, nil
}

func (s *scanner) descend(parent folder, n, was *node, st *unix.Stat_t) (_ *node, err error) {
	d, err := parent.enter(n.name)
	if err != nil && s.changedSince(parent, n.name, st) {
		return &node{name: n.name}, s.drop(parent.join(n.name), was.children)
	} else if err != nil {
		return nil, err
	}
	defer closeInto(&err, d)
	children, err := s.walk(d, was.children, n != was)
	if err != nil || slices.Equal(children, n.children) {
		return n, err
	}
	return &node{name: n.name, stamp: n.stamp, children: children}, nil
}

// drop says that the contents of a folder are gone.
func (s *scanner) drop(dir string, children []*node) error {
	for _, child := range children {
		if err := s.enc.Entry(&Entry{Path: dir + "/" + child.name, Kind: Gone}); err != nil {
			return err
		}
	}
	return nil
}

// earlierName returns the path at which this scan first met the same inode, if it has.
func (s *scanner) earlierName(d folder, name string, kind Kind, st *unix.Stat_t) string {
	if st.Nlink < 2 || kind == Dir || kind == Whiteout { // an overlay's whiteouts share one inode
		return ""
	}
	first, ok := s.names[st.Ino]
	if !ok {
		s.names[st.Ino] = d.join(name)
	}
	return first
}

func (s *scanner) send(d folder, n *node, kind Kind, st *unix.Stat_t) error {
	defer func(began time.Time) { s.reading += time.Since(began) }(time.Now())
	if err := n.stamp.awaitTick(); err != nil {
		return err
	}
	if n.link != "" {
		return s.enc.Entry(&Entry{Path: d.join(n.name), Kind: HardLink, Target: n.link})
	}
	e, err := d.describe(n.name, kind, st, s.buf)
	if err != nil && s.changedSince(d, n.name, st) {
		return errChanged
	} else if err != nil {
		return err
	}
	if !s.tree.included(e.Path) {
		e.ModTime = time.Time{} // it only leads to an included path, and moves with files that are not saved
	}
	if err := s.enc.Entry(e); err != nil || e.Size == 0 {
		return err
	}
	if err = s.sendContents(d, n, e.Size); err != nil && s.changedSince(d, n.name, st) {
		n.stamp = stamp{} // the rest of it is a hole until the next scan
		return s.enc.err
	}
	return err
}

// sendContents cuts a file at multiples of BlockSize, so that a write in place
// changes only the blocks it touches, and leaves out holes and zeros.
func (s *scanner) sendContents(d folder, n *node, size int64) (err error) {
	f, err := d.openFile(n.name, unix.O_RDONLY|unix.O_NONBLOCK) // it may have become a fifo
	if err != nil {
		return err
	}
	defer closeInto(&err, f)
	for offset := int64(0); offset < size; offset += BlockSize {
		// On ext4 a seek also waits for a write that is under way, whose stamp is already set.
		if size > BlockSize || s.live() {
			offset, err = f.Seek(offset, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				return nil // the rest is a hole
			} else if err != nil {
				return err
			}
			offset -= offset % BlockSize
		}
		data := s.buf[:max(0, min(BlockSize, size-offset))]
		if _, err := f.ReadAt(data, offset); err != nil {
			return d.wrap("read", n.name, err)
		}
		if start, end := trimZeros(data); start < end {
			if err := s.sendBlock(n, offset+int64(start), data[start:end]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scanner) sendBlock(n *node, offset int64, data []byte) error {
	b := Block{Offset: offset, Size: len(data), Data: data}
	if b.Size < minSummed {
		return s.enc.Block(b)
	}
	if s.held == nil {
		s.held = map[Sum]bool{}
		s.tree.base.collectSums(s.held)
	}
	b.Sum = sha256.Sum256(data)
	if s.held[b.Sum] {
		b.Data = nil
	}
	s.held[b.Sum] = true
	n.sums = append(n.sums, b.Sum)
	return s.enc.Block(b)
}
