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
