package checkpoint

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

// blockRecord is the size of a block's record in the list of packs. It counts
// towards a block's weight, so that tiny dead blocks get dropped too.
const blockRecord = sha256.Size + 4

// pack is an object that holds blocks end to end. It lists all of them for as
// long as it lives, including those that no file uses any more.
type pack struct {
	name   string
	blocks []block
}

// location says where a block is stored.
type location struct {
	pack   *pack
	offset int
}

func (b block) weight() int { return int(b.size) + blockRecord }

// all yields each block with its offset.
func (p *pack) all() iter.Seq2[int, block] {
	return func(yield func(int, block) bool) {
		offset := 0
		for _, b := range p.blocks {
			if !yield(offset, b) {
				return
			}
			offset += int(b.size)
		}
	}
}

func locate(packs []*pack) map[block]location {
	index := map[block]location{}
	for _, p := range packs {
		for offset, b := range p.all() {
			index[b] = location{p, offset}
		}
	}
	return index
}

// packData is a pack that has been read.
type packData struct {
	name string
	data []byte
}

func (p *pack) read(ctx context.Context, store Store, prefix string) (packData, error) {
	data, err := getObject(ctx, store, prefix+p.name)
	return packData{prefix + p.name, data}, err
}

// cut returns the data of b, verified.
func (p packData) cut(offset int, b block) ([]byte, error) {
	end := offset + int(b.size)
	if end > len(p.data) || sha256.Sum256(p.data[offset:end]) != b.sum {
		return nil, corrupt(p.name, errChecksum)
	}
	return p.data[offset:end], nil
}

func encodePacks(w io.Writer, packs []*pack) error {
	var buf []byte
	for _, p := range packs {
		buf = append(append(buf[:0], byte(len(p.name))), p.name...)
		buf = binary.BigEndian.AppendUint16(buf, uint16(len(p.blocks)))
		for _, b := range p.blocks {
			buf = binary.BigEndian.AppendUint32(append(buf, b.sum[:]...), b.size)
		}
		if _, err := w.Write(buf); err != nil {
			return err
		}
	}
	return nil
}

func decodePacks(r io.Reader) ([]*pack, error) {
	br := bufio.NewReader(r)
	var packs []*pack
	for {
		length, err := br.ReadByte()
		if errors.Is(err, io.EOF) {
			return packs, nil
		}
		var p *pack
		if err == nil {
			p, err = decodePack(br, int(length))
		}
		if err != nil {
			return nil, fmt.Errorf("read the list of packs: %w", err)
		}
		packs = append(packs, p)
	}
}

func decodePack(r io.Reader, nameLength int) (*pack, error) {
	head := make([]byte, nameLength+2)
	if _, err := io.ReadFull(r, head); err != nil {
		return nil, err
	}
	p := &pack{name: string(head[:nameLength]), blocks: make([]block, binary.BigEndian.Uint16(head[nameLength:]))}
	var record [blockRecord]byte
	for i := range p.blocks {
		if _, err := io.ReadFull(r, record[:]); err != nil {
			return nil, err
		}
		p.blocks[i] = block{tree.Sum(record[:]), binary.BigEndian.Uint32(record[sha256.Size:])}
	}
	return p, nil
}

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
