package tree

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"time"
)

// Decoder reads a stream that it does not trust. It checks each record and
// their order, and uses a fixed amount of memory. Whether a path's folder or a
// link's target exists depends on earlier streams, and is the caller's to check.
type Decoder struct {
	Header Header

	r    *bufio.Reader
	err  error // the first failure; every read after it gives zeros
	buf  []byte
	path string // of the last entry
	size int64  // of the last entry
	end  int64  // of its last block
}

// NewDecoder reads the start of the stream in r.
func NewDecoder(r io.Reader) (*Decoder, error) {
	d := &Decoder{r: bufio.NewReader(r)}
	if string(d.bytes(len(magic))) != magic {
		d.fail(errors.New("not a stream of files"))
	}
	if v := d.uint("version", math.MaxUint64); v != version {
		d.fail(fmt.Errorf("format version %d, but this program reads version %d: upgrade it", v, version))
	}
	d.Header = Header{Seq: d.uint("sequence", math.MaxUint64), Base: d.uint("base", math.MaxUint64)}
	if d.err != nil {
		return nil, fmt.Errorf("read file stream: %w", d.err)
	}
	return d, nil
}

// Entries yields each entry, and stops at the end mark or after an error.
// Blocks that the caller does not ask for are skipped.
func (d *Decoder) Entries() iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		for d.err == nil {
			switch tag := d.byte(); tag {
			case tagEnd:
				return
			case tagBlock:
				d.block()
			case tagEntry:
				if e := d.entry(); d.err == nil && !yield(e, nil) {
					return
				}
			default:
				d.fail(fmt.Errorf("unknown record %q", tag))
			}
		}
		yield(nil, d.failure())
	}
}

// Blocks yields the blocks of the last entry. Each one's Data is valid until the next.
func (d *Decoder) Blocks() iter.Seq2[Block, error] {
	return func(yield func(Block, error) bool) {
		for d.byte() == tagBlock {
			if b := d.block(); d.err == nil && !yield(b, nil) {
				return
			}
		}
		if d.err == nil {
			d.fail(d.r.UnreadByte())
		}
		if d.err != nil {
			yield(Block{}, d.failure())
		}
	}
}

func (d *Decoder) entry() *Entry {
	e := &Entry{Kind: Kind(d.byte())}
	e.Opaque = d.uint("flags", flagOpaque) != 0
	e.Path = d.string("path length", maxPath)
	if d.err != nil {
		return nil
	}
	previous := d.path
	d.path = e.Path
	e.Mode, e.UID, e.GID = d.uint32("mode"), d.uint32("user"), d.uint32("group")
	e.ModTime = time.Unix(int64(d.uint("seconds", math.MaxUint64)), int64(d.uint("nanoseconds", 1e9-1))).UTC()
	e.Size = int64(d.uint("size", math.MaxInt64))
	e.Major, e.Minor = d.uint32("device"), d.uint32("device")
	e.Target = d.string("target length", maxPath)
	e.Xattrs = d.xattrs()
	d.fail(e.validate())
	if Compare(previous, e.Path) >= 0 {
		d.fail(errors.New("the path is repeated or out of order"))
	}
	d.size, d.end = e.Size, 0
	return e
}

func (d *Decoder) xattrs() []Xattr {
	const maxCount = 4096
	var xattrs []Xattr
	room := maxXattrs
	for range d.uint("number of extended attributes", maxCount) {
		name := d.string("length of an extended attribute's name", min(room, maxName))
		value := d.string("length of an extended attribute", room-len(name))
		room -= len(name) + len(value)
		xattrs = append(xattrs, Xattr{name, value})
	}
	return xattrs
}

func (d *Decoder) block() Block {
	flags := d.uint("flags", flagSum|flagData)
	b := Block{Offset: int64(d.uint("block offset", math.MaxInt64)), Size: int(d.uint("block size", BlockSize))}
	switch {
	case flags == 0 || b.Size == 0:
		d.fail(errors.New("a block is empty"))
	case b.Offset < d.end:
		d.fail(errors.New("blocks overlap or are out of order"))
	case b.Offset > d.size-int64(b.Size):
		d.fail(errors.New("a block lies beyond the end of the file"))
	}
	d.end = b.Offset + int64(b.Size)
	if flags&flagSum != 0 {
		copy(b.Sum[:], d.bytes(len(b.Sum)))
	}
	if flags&flagData != 0 {
		b.Data = d.bytes(b.Size)
	}
	return b
}

func (d *Decoder) byte() byte {
	if d.err != nil {
		return 0
	}
	b, err := d.r.ReadByte()
	d.fail(err)
	return b
}

func (d *Decoder) uint(what string, limit uint64) uint64 {
	if d.err != nil {
		return 0
	}
	v, err := binary.ReadUvarint(d.r)
	if err == nil && v > limit {
		err = fmt.Errorf("%s is %d, over the limit of %d", what, v, limit)
	}
	if err != nil {
		d.fail(err)
		return 0
	}
	return v
}

func (d *Decoder) uint32(what string) uint32 { return uint32(d.uint(what, math.MaxUint32)) }

func (d *Decoder) string(what string, limit int) string {
	return string(d.bytes(int(d.uint(what, uint64(limit)))))
}

func (d *Decoder) bytes(n int) []byte {
	if d.err != nil {
		return nil
	}
	d.buf = slices.Grow(d.buf[:0], n)[:n]
	_, err := io.ReadFull(d.r, d.buf)
	d.fail(err)
	return d.buf
}

func (d *Decoder) fail(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF // only the end mark ends a stream
	}
	if d.err == nil {
		d.err = err
	}
}

func (d *Decoder) failure() error {
	return fmt.Errorf("read file stream at %.200q: %w", d.path, d.err)
}
