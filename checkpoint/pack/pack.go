// Package pack stores blocks of data by their content, many to an object.
//
// It keeps a set of blocks that changes from one version to the next. A [Writer]
// stores the blocks that the previous version lacks, drops those that are no
// longer used, and returns the new list of packs. An [Index] of that list reads
// blocks back, and verifies each. What the blocks make up is for the caller to
// record, along with the list.
package pack

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Block identifies a piece of data, of at most object.ChunkSize bytes.
type Block struct {
	Sum  [sha256.Size]byte
	Size uint32
}

// Pack is an object that holds blocks end to end. It never changes, so it goes
// on listing blocks that are no longer used.
type Pack struct {
	// Name is relative to the prefix of the list that holds it, unless it starts with a slash.
	Name   string
	Blocks []Block
}

// Object is the pack's name in the store, given the prefix of its list.
func (p *Pack) Object(prefix string) string {
	if name, absolute := strings.CutPrefix(p.Name, "/"); absolute {
		return name
	}
	return prefix + p.Name
}

// Lend returns the pack as a list with another prefix can name it.
func (p *Pack) Lend(prefix string) *Pack { return &Pack{"/" + p.Object(prefix), p.Blocks} }

// recordSize is the size of a block's record in an encoded list of packs.
const recordSize = sha256.Size + 4

// Encode writes a list of packs. For each it gives the length of its name (1 byte),
// its name, its number of blocks (2 bytes), and each block's sum (32 bytes) and size
// (4 bytes). Numbers are big-endian. This is a stored format.
func Encode(w io.Writer, packs []*Pack) error {
	var buf []byte
	for _, p := range packs {
		buf = append(append(buf[:0], byte(len(p.Name))), p.Name...)
		buf = binary.BigEndian.AppendUint16(buf, uint16(len(p.Blocks)))
		for _, b := range p.Blocks {
			buf = binary.BigEndian.AppendUint32(append(buf, b.Sum[:]...), b.Size)
		}
		if _, err := w.Write(buf); err != nil {
			return err
		}
	}
	return nil
}

// Decode reads what Encode wrote.
func Decode(r io.Reader) ([]*Pack, error) {
	br := bufio.NewReader(r)
	var packs []*Pack
	for {
		length, err := br.ReadByte()
		if errors.Is(err, io.EOF) {
			return packs, nil
		}
		var p *Pack
		if err == nil {
			p, err = decodePack(br, int(length))
		}
		if err != nil {
			return nil, fmt.Errorf("read the list of packs: %w", err)
		}
		packs = append(packs, p)
	}
}

func decodePack(r io.Reader, nameLength int) (*Pack, error) {
	head := make([]byte, nameLength+2)
	if _, err := io.ReadFull(r, head); err != nil {
		return nil, err
	}
	p := &Pack{Name: string(head[:nameLength]), Blocks: make([]Block, binary.BigEndian.Uint16(head[nameLength:]))}
	var record [recordSize]byte
	for i := range p.Blocks {
		if _, err := io.ReadFull(r, record[:]); err != nil {
			return nil, err
		}
		p.Blocks[i] = Block{[sha256.Size]byte(record[:]), binary.BigEndian.Uint32(record[sha256.Size:])}
	}
	return p, nil
}
