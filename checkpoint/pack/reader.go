package pack

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// Index finds blocks in a list of packs. It is safe for concurrent use.
type Index struct {
	store     object.Store
	prefix    string
	locations map[Block]location
}

type location struct {
	pack   *Pack
	offset int
}

// NewIndex indexes packs, whose names in store start with prefix.
func NewIndex(store object.Store, prefix string, packs []*Pack) *Index {
	x := &Index{store: store, prefix: prefix, locations: map[Block]location{}}
	for _, p := range packs {
		offset := 0
		for _, b := range p.Blocks {
			x.locations[b] = location{p, offset}
			offset += int(b.Size)
		}
	}
	return x
}

func (x *Index) find(b Block) (location, error) {
	at, ok := x.locations[b]
	if !ok {
		return at, fmt.Errorf("the list of packs is corrupt: no pack holds block %x", b.Sum)
	}
	return at, nil
}

// contents is a pack that has been fetched.
type contents struct {
	name string
	data []byte
}

func (x *Index) fetch(ctx context.Context, p *Pack) (contents, error) {
	name := p.Object(x.prefix)
	data, err := object.Read(ctx, x.store, name)
	return contents{name, data}, err
}

// block returns the data of b, verified.
func (c contents) block(offset int, b Block) ([]byte, error) {
	end := offset + int(b.Size)
	if end > len(c.data) || sha256.Sum256(c.data[offset:end]) != b.Sum {
		return nil, object.Corrupt(c.name, object.ErrChecksum)
	}
	return c.data[offset:end], nil
}

// windowSize is how much data a Reader gathers at a time. Neighbouring blocks may
// be scattered over many packs; within a window, each pack is fetched once.
const windowSize = 4 * object.ChunkSize

// Reader reads a known list of blocks in order, one window ahead of its caller.
type Reader struct {
	windows *object.Download
	rest    []Block
	buf     []byte
}

// NewReader returns a Reader of blocks. The caller must call Stop.
func (x *Index) NewReader(ctx context.Context, blocks []Block) *Reader {
	var windows [][]Block
	for rest := blocks; len(rest) > 0; {
		n := 0
		for size := 0; n < len(rest) && size < windowSize; n++ {
			size += int(rest[n].Size)
		}
		windows, rest = append(windows, rest[:n]), rest[n:]
	}
	gather := func(ctx context.Context, i int) ([]byte, error) { return x.gather(ctx, windows[i]) }
	return &Reader{windows: object.NewDownload(ctx, len(windows), 1, gather), rest: blocks}
}

// Next returns the data of the next block, which is valid until the following
// call, or io.EOF after the last.
func (r *Reader) Next() ([]byte, error) {
	if len(r.rest) == 0 {
		return nil, io.EOF
	}
	size := int(r.rest[0].Size)
	r.rest, r.buf = r.rest[1:], slices.Grow(r.buf[:0], size)[:size]
	_, err := io.ReadFull(r.windows, r.buf)
	return r.buf, err
}

// Stop cancels the fetches in flight, and waits for them to return.
func (r *Reader) Stop() { r.windows.Stop() }

// gather returns the data of the blocks, end to end.
func (x *Index) gather(ctx context.Context, blocks []Block) ([]byte, error) {
	type piece struct {
		block    Block
		from, to int
	}
	pieces := map[*Pack][]piece{}
	size := 0
	for _, b := range blocks {
		at, err := x.find(b)
		if err != nil {
			return nil, err
		}
		pieces[at.pack] = append(pieces[at.pack], piece{b, at.offset, size})
		size += int(b.Size)
	}
	window := make([]byte, size)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(object.Concurrency / 2) // two windows are gathered at once
	for p, wanted := range pieces {
		group.Go(func() error {
			contents, err := x.fetch(ctx, p)
			if err != nil {
				return err
			}
			for _, piece := range wanted {
				data, err := contents.block(piece.from, piece.block)
				if err != nil {
					return err
				}
				copy(window[piece.to:], data)
			}
			return nil
		})
	}
	return window, group.Wait()
}

// Cache reads blocks in any order. It keeps the last pack and the last block, so
// a caller that happens to read in order fetches and verifies each once.
type Cache struct {
	index    *Index
	pack     *Pack
	contents contents
	block    Block
	data     []byte
}

// NewCache returns an empty Cache, for use by one goroutine.
func (x *Index) NewCache() *Cache { return &Cache{index: x} }

// Read returns the data of b, which the caller must not change.
func (c *Cache) Read(ctx context.Context, b Block) ([]byte, error) {
	if b == c.block {
		return c.data, nil
	}
	at, err := c.index.find(b)
	if err != nil {
		return nil, err
	}
	if at.pack != c.pack {
		contents, err := c.index.fetch(ctx, at.pack)
		if err != nil {
			return nil, err
		}
		c.pack, c.contents = at.pack, contents
	}
	data, err := c.contents.block(at.offset, b)
	if err != nil {
		return nil, err
	}
	c.block, c.data = b, data
	return data, nil
}
