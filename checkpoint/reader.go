package checkpoint

import (
	"context"
	"sort"
)

// fileReader reads one file at any offset. It keeps the last pack and the last
// block, so reading in order fetches and verifies each once.
type fileReader struct {
	ctx     context.Context
	src     source
	extents []extent

	pack   *pack
	packed packData
	block  block
	data   []byte
}

// ReadAt fills p. The caller keeps within the file's size.
func (r *fileReader) ReadAt(p []byte, offset int64) (int, error) {
	clear(p)
	first := sort.Search(len(r.extents), func(i int) bool { return r.extents[i].end() > offset })
	for _, x := range r.extents[first:] {
		if x.offset-offset >= int64(len(p)) {
			break
		}
		if err := r.load(x.block); err != nil {
			return 0, err
		}
		copy(p[max(0, x.offset-offset):], r.data[max(0, offset-x.offset):])
	}
	return len(p), nil
}

func (r *fileReader) load(b block) error {
	if b == r.block {
		return nil
	}
	at, err := r.src.find(b)
	if err != nil {
		return err
	}
	if at.pack != r.pack {
		packed, err := at.pack.read(r.ctx, r.src.store, r.src.prefix)
		if err != nil {
			return err
		}
		r.pack, r.packed = at.pack, packed
	}
	data, err := r.packed.cut(at.offset, b)
	if err == nil {
		r.block, r.data = b, data
	}
	return err
}

func (x extent) end() int64 { return x.offset + int64(x.size) }
