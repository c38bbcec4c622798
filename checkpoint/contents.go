package checkpoint

import (
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
)

// windowSize is how much data is gathered at a time. Neighbouring files may be
// scattered over many packs; within a window, each pack is fetched once.
const windowSize = 4 * chunkSize

// source reads the blocks of one checkpoint.
type source struct {
	store  Store
	prefix string
	index  map[block]location
}

func (s source) find(b block) (location, error) {
	at, ok := s.index[b]
	if !ok {
		return at, fmt.Errorf("the checkpoint is corrupt: no pack holds block %x", b.sum)
	}
	return at, nil
}

// gather returns the data of the blocks, end to end.
func (s source) gather(ctx context.Context, blocks []block) ([]byte, error) {
	type piece struct {
		block
		from, to int
	}
	pieces := map[*pack][]piece{}
	size := 0
	for _, b := range blocks {
		at, err := s.find(b)
		if err != nil {
			return nil, err
		}
		pieces[at.pack] = append(pieces[at.pack], piece{b, at.offset, size})
		size += int(b.size)
	}
	window := make([]byte, size)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers / 2) // two windows are gathered at once
	for p, wanted := range pieces {
		group.Go(func() error {
			packed, err := p.read(ctx, s.store, s.prefix)
			if err != nil {
				return err
			}
			for _, piece := range wanted {
				data, err := packed.cut(piece.from, piece.block)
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

// contents reads a list of blocks in order, one window ahead of its caller.
type contents struct {
	*download
	buf []byte
}

func newContents(ctx context.Context, src source, blocks []block) *contents {
	var windows [][]block
	for len(blocks) > 0 {
		n := 0
		for size := 0; n < len(blocks) && size < windowSize; n++ {
			size += int(blocks[n].size)
		}
		windows, blocks = append(windows, blocks[:n]), blocks[n:]
	}
	return &contents{download: newDownload(ctx, len(windows), 1, func(ctx context.Context, i int) ([]byte, error) {
		return src.gather(ctx, windows[i])
	})}
}

// next returns the next block, which has the given size. It is valid until the following call.
func (c *contents) next(size uint32) ([]byte, error) {
	c.buf = slices.Grow(c.buf[:0], int(size))[:size]
	_, err := io.ReadFull(c, c.buf)
	return c.buf, err
}

func blocksOf(files []*file) []block {
	var blocks []block
	for _, f := range files {
		for _, x := range f.extents {
			blocks = append(blocks, x.block)
		}
	}
	return blocks
}
