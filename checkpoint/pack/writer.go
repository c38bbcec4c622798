package pack

import (
	"context"
	"fmt"
	"slices"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

const (
	maxPackBlocks = 8192
	// A pack is rewritten once less than this share of it is in use. That keeps
	// storage under twice the live data with room to spare.
	minLivePercent = 60
	// Packs under smallPack bytes are merged once there are more than
	// maxSmallPacks, so that a restore need not fetch one for every version.
	smallPack     = object.ChunkSize / 4
	maxSmallPacks = 16
)

// Writer makes the next version of a list of packs.
type Writer struct {
	// Lent says which pack of another list holds a block. The Writer adds that pack
	// to its list in place of storing the block, and from then on treats it as its parent's.
	Lent map[Block]*Pack

	store  object.Store
	prefix string
	parent []*Pack
	put    object.PutFunc

	stored map[Block]bool // in parent, or added since
	fresh  []*Pack
	blocks []Block // of the pack that is being filled
	data   []byte
}

// NewWriter continues from the packs in parent, whose names in store start with
// prefix. It stores new packs with put.
func NewWriter(store object.Store, prefix string, parent []*Pack, put object.PutFunc) *Writer {
	w := &Writer{store: store, prefix: prefix, put: put, stored: map[Block]bool{}}
	for _, p := range parent {
		w.adopt(p)
	}
	return w
}

func (w *Writer) adopt(p *Pack) {
	w.parent = append(w.parent, p)
	for _, b := range p.Blocks {
		w.stored[b] = true
	}
}

// Has reports whether b is in the parent's packs, or has been added.
func (w *Writer) Has(b Block) bool { return w.stored[b] }

// Add stores a copy of data as b, unless the Writer has that block or can borrow it.
func (w *Writer) Add(b Block, data []byte) error {
	if w.stored[b] {
		return nil
	}
	if p := w.Lent[b]; p != nil {
		w.adopt(p)
		return nil
	}
	w.stored[b] = true
	return w.append(b, data)
}

// Finish returns the packs that hold the live blocks. It leaves out the parent's
// packs that hold none, and rewrites those that hold few.
func (w *Writer) Finish(ctx context.Context, live map[Block]bool) ([]*Pack, error) {
	keep, move := planCompaction(w.parent, live)
	if err := w.compact(ctx, move, live); err != nil {
		return nil, fmt.Errorf("compact packs: %w", err)
	}
	if err := w.flush(); err != nil {
		return nil, err
	}
	return append(keep, w.fresh...), nil
}

func (w *Writer) append(b Block, data []byte) error {
	if len(w.data)+len(data) > object.ChunkSize || len(w.blocks) == maxPackBlocks {
		if err := w.flush(); err != nil {
			return err
		}
	}
	// Allocate a whole pack in one step, unless there is very little to store.
	if len(w.data)+len(data) > 32<<10 {
		w.data = slices.Grow(w.data, object.ChunkSize-len(w.data))
	}
	w.blocks, w.data = append(w.blocks, b), append(w.data, data...)
	return nil
}

func (w *Writer) flush() error {
	if len(w.blocks) == 0 {
		return nil
	}
	name, err := w.put(w.data)
	w.fresh = append(w.fresh, &Pack{name, w.blocks})
	w.blocks, w.data = nil, nil
	return err
}

// planCompaction sorts a parent's packs into those to keep and those whose live blocks
// should move to fresh packs. A pack with no live block is in neither.
func planCompaction(packs []*Pack, live map[Block]bool) (keep, move []*Pack) {
	small := map[*Pack]bool{}
	for _, p := range packs {
		switch used, total := p.use(live); {
		case used == 0:
		case used*100 < total*minLivePercent:
			move = append(move, p)
		default:
			keep = append(keep, p)
			if total < smallPack {
				small[p] = true
			}
		}
	}
	if len(small) <= maxSmallPacks {
		return keep, move
	}
	for _, p := range keep {
		if small[p] {
			move = append(move, p)
		}
	}
	return slices.DeleteFunc(keep, func(p *Pack) bool { return small[p] }), move
}

// use weighs the pack's live blocks, and all of them.
func (p *Pack) use(live map[Block]bool) (used, total int) {
	for _, b := range p.Blocks {
		total += b.weight()
		if live[b] {
			used += b.weight()
		}
	}
	return used, total
}

// WorthKeeping reports whether a list with those live blocks would hold the pack for good, and not rewrite it.
func (p *Pack) WorthKeeping(live map[Block]bool) bool {
	used, total := p.use(live)
	return total >= smallPack && used*100 >= total*minLivePercent
}

// weight is what b costs to keep. Its record counts, so that tiny unused blocks get dropped too.
func (b Block) weight() int { return int(b.Size) + recordSize }

// compact copies the live blocks of packs into fresh ones.
func (w *Writer) compact(ctx context.Context, packs []*Pack, live map[Block]bool) error {
	var blocks []Block
	for _, p := range packs {
		for _, b := range p.Blocks {
			if live[b] {
				blocks = append(blocks, b)
			}
		}
	}
	r := NewIndex(w.store, w.prefix, packs).NewReader(ctx, blocks)
	defer r.Stop()
	for _, b := range blocks {
		data, err := r.Next()
		if err != nil {
			return err
		}
		if err := w.append(b, data); err != nil {
			return err
		}
	}
	return nil
}
