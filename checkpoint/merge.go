package checkpoint

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/rekindle-vm/rekindle/checkpoint/pack"
	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

// The list of files is held in memory, so what a guest may put in it is bounded.
// The weights are close to the bytes that each part takes there.
const (
	maxListWeight = 128 << 20
	entryWeight   = 224
	xattrWeight   = 48
	extentWeight  = 128
)

// merge applies an untrusted stream of changes to a parent's files. Both are
// sorted, so it is a single pass, and whatever it has taken from the stream is
// part of the result: limits can be enforced as the stream is read.
type merge struct {
	rest  []*file // the parent's files that are still to come
	packs *pack.Writer
	quota int64

	files   []*file
	folders []string            // those above the last of files
	live    map[pack.Block]bool // the blocks that files use
	weight  int64               // of files
	data    int64               // in live
	changed bool
}

func newMerge(parent []*file, packs *pack.Writer, quota int64) *merge {
	return &merge{rest: parent, packs: packs, quota: quota, live: map[pack.Block]bool{}}
}

// apply takes the entry that dec has just read, and its blocks.
func (m *merge) apply(ctx context.Context, dec *tree.Decoder, e *tree.Entry) error {
	i, found := find(m.rest, e.Path)
	if err := m.keep(i); err != nil {
		return err
	}
	var old *file
	if found {
		old, m.rest = m.rest[0], m.rest[1:]
	}
	for e.Kind != tree.Dir && len(m.rest) > 0 && tree.Below(m.rest[0].Path, e.Path) {
		m.rest = m.rest[1:]
	}
	if e.Kind == tree.Gone {
		m.changed = m.changed || found
		return nil
	}
	f := &file{Entry: e}
	if err := m.readBlocks(ctx, dec, f); err != nil {
		return err
	}
	if found && old.equal(f) {
		return m.add(old)
	}
	m.changed = true
	return m.add(f)
}

func (m *merge) readBlocks(ctx context.Context, dec *tree.Decoder, f *file) error {
	for sent, err := range dec.Blocks() {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		b := pack.Block{Sum: sent.Sum, Size: uint32(sent.Size)}
		if sent.Data != nil {
			if b.Sum = sha256.Sum256(sent.Data); sent.Sum != b.Sum && sent.Sum != (tree.Sum{}) {
				return fmt.Errorf("%.200q: a block does not match its checksum", f.Path)
			}
		} else if !m.packs.Has(b) {
			return fmt.Errorf("%.200q: it refers to a block that was never sent", f.Path)
		}
		if err := m.use(b); err != nil {
			return err
		}
		f.extents = append(f.extents, extent{sent.Offset, b})
		if err := m.packs.Add(b, sent.Data); err != nil {
			return err
		}
	}
	return nil
}

// keep carries over the next n of the parent's files.
func (m *merge) keep(n int) error {
	for _, f := range m.rest[:n] {
		for _, x := range f.extents {
			if err := m.use(x.Block); err != nil {
				return err
			}
		}
		if err := m.add(f); err != nil {
			return err
		}
	}
	m.rest = m.rest[n:]
	return nil
}

// add appends f, whose blocks have been counted, if it fits into the tree so far.
func (m *merge) add(f *file) error {
	for len(m.folders) > 0 && !tree.Below(f.Path, m.folders[len(m.folders)-1]) {
		m.folders = m.folders[:len(m.folders)-1]
	}
	if dir, _ := tree.Split(f.Path); dir != "" && (len(m.folders) == 0 || m.folders[len(m.folders)-1] != dir) {
		return fmt.Errorf("%.200q: it is not in a folder", f.Path)
	}
	switch f.Kind {
	case tree.Dir:
		m.folders = append(m.folders, f.Path)
	case tree.HardLink:
		if i, ok := find(m.files, f.Target); !ok || !linkable(m.files[i].Kind) {
			return fmt.Errorf("%.200q: it is a hard link to %.200q, which is not an earlier file", f.Path, f.Target)
		}
	}
	m.files = append(m.files, f)
	m.weight += int64(entryWeight + len(f.Path) + len(f.Target))
	for _, x := range f.Xattrs {
		m.weight += int64(xattrWeight + len(x.Name) + len(x.Value))
	}
	return m.checkLimits()
}

func linkable(k tree.Kind) bool { return k != tree.Dir && k != tree.HardLink && k != tree.Whiteout }

// use counts one more extent of b.
func (m *merge) use(b pack.Block) error {
	m.weight += extentWeight
	if !m.live[b] {
		m.live[b] = true
		m.data += int64(b.Size)
	}
	return m.checkLimits()
}

func (m *merge) checkLimits() error {
	const advice = "delete some, keep them in /tmp, or narrow persist"
	switch {
	case m.weight > maxListWeight:
		return fmt.Errorf("%w: there are too many files (the limit is reached at %d): %s", ErrTooLarge, len(m.files), advice)
	case m.quota > 0 && m.weight+m.data > m.quota:
		return fmt.Errorf("%w: the files take more than the quota of %d bytes: %s", ErrTooLarge, m.quota, advice)
	}
	return nil
}
