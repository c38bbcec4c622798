package checkpoint

import (
	"context"
	"slices"
)

const (
	maxPackBlocks = 8192
	// A pack is rewritten once less than this share of it is in use. That keeps
	// storage under twice the live data with room to spare.
	minLivePercent = 60
	// Packs under smallPack bytes are merged once there are more than
	// maxSmallPacks, so that a restore need not fetch one per checkpoint.
	smallPack     = chunkSize / 4
	maxSmallPacks = 16
)

// packer gathers the fresh blocks of one checkpoint into packs.
type packer struct {
	put   func(data []byte) (name string, err error)
	packs []*pack
	open  *pack // being filled
	data  []byte
}

func (p *packer) add(b block, data []byte) error {
	if p.open != nil && (len(p.data)+len(data) > chunkSize || len(p.open.blocks) == maxPackBlocks) {
		if err := p.flush(); err != nil {
			return err
		}
	}
	if p.open == nil {
		p.open = &pack{}
	}
	if len(p.data)+len(data) > minPage {
		p.data = slices.Grow(p.data, chunkSize-len(p.data)) // in one step, for anything but a tiny checkpoint
	}
	p.open.blocks = append(p.open.blocks, b)
	p.data = append(p.data, data...)
	return nil
}

func (p *packer) flush() (err error) {
	if p.open == nil {
		return nil
	}
	p.open.name, err = p.put(p.data)
	p.packs = append(p.packs, p.open)
	p.open, p.data = nil, nil
	return err
}

// triage sorts a parent's packs into those to keep and those whose live blocks
// should move to fresh packs. A pack with no live block is in neither.
func triage(packs []*pack, live map[block]bool) (keep, move []*pack) {
	small := map[*pack]bool{}
	for _, p := range packs {
		total, used := 0, 0
		for _, b := range p.blocks {
			total += b.weight()
			if live[b] {
				used += b.weight()
			}
		}
		switch {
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
	return slices.DeleteFunc(keep, func(p *pack) bool { return small[p] }), move
}

// repack copies the live blocks of the given packs of m into fresh ones.
func (p *packer) repack(ctx context.Context, store Store, m *manifest, packs []*pack, live map[block]bool) error {
	var blocks []block
	for _, old := range packs {
		for _, b := range old.blocks {
			if live[b] {
				blocks = append(blocks, b)
			}
		}
	}
	contents := newContents(ctx, source{store, m.prefix, locate(packs)}, blocks)
	defer contents.stop()
	for _, b := range blocks {
		data, err := contents.next(b.size)
		if err != nil {
			return err
		}
		if err := p.add(b, data); err != nil {
			return err
		}
	}
	return nil
}
