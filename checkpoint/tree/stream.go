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

// A stream is the magic, a version and a Header, then entries in Compare's
// order, each file followed by its blocks, then tagEnd. Manifests embed it, so
// it is a stored format: the package comment has the layout.
const (
	magic   = "RKTREE"
	version = 1

	tagEntry = 'E'
	tagBlock = 'B'
	tagEnd   = 'Z'

	flagOpaque = 1 // of an entry
	flagSum    = 1 // of a block
	flagData   = 2

	bufferSize = 64 << 10
)

// Header places a stream among the scans of one tree. The zero Header claims
// nothing, and suits any stream that a Tree did not write.
type Header struct {
	// Seq numbers the scans since the tree was made or restored, from 1.
	Seq uint64
	// Base is the last scan known to be committed. The stream may be applied
	// to the result of that scan or of any later one.
	Base uint64
}

// Encoder writes a stream. Its caller keeps the order: entries as by [Compare],
// a folder before anything in it, and each file's blocks by offset.
type Encoder struct {
	w   io.Writer
	buf []byte // what has yet to be written. It grows with need, since most streams are tiny
	err error  // of the first write that failed. Nothing is written after it
}

// NewEncoder starts a stream on w.
func NewEncoder(w io.Writer, h Header) *Encoder {
	return &Encoder{w: w, buf: appendUints([]byte(magic), version, h.Seq, h.Base)}
}

// Entry writes e.
func (enc *Encoder) Entry(e *Entry) error {
	if err := e.validate(); err != nil {
		return fmt.Errorf("save %.200q: %w", e.Path, err)
	}
	var flags byte
	if e.Opaque {
		flags |= flagOpaque
	}
	b := append(enc.buf, tagEntry, byte(e.Kind), flags)
	b = appendString(b, e.Path)
	b = appendUints(b, uint64(e.Mode), uint64(e.UID), uint64(e.GID),
		uint64(e.ModTime.Unix()), uint64(e.ModTime.Nanosecond()),
		uint64(e.Size), uint64(e.Major), uint64(e.Minor))
	b = appendString(b, e.Target)
	b = appendUints(b, uint64(len(e.Xattrs)))
	for _, x := range e.Xattrs {
		b = appendString(appendString(b, x.Name), x.Value)
	}
	return enc.write(b)
}

// Block writes a block of the last entry. Size is implied when it has Data.
func (enc *Encoder) Block(block Block) error {
	var flags byte
	var sum []byte
	if block.Sum != (Sum{}) {
		flags, sum = flagSum, block.Sum[:]
	}
	if block.Data != nil {
		flags, block.Size = flags|flagData, len(block.Data)
	}
	b := appendUints(append(enc.buf, tagBlock, flags), uint64(block.Offset), uint64(block.Size))
	if b = append(b, sum...); len(block.Data) < bufferSize {
		return enc.write(append(b, block.Data...))
	}
	if err := enc.flush(b); err != nil {
		return err
	}
	return enc.send(block.Data)
}

// Close ends the stream, which is invalid without it. The writer stays open.
func (enc *Encoder) Close() error { return enc.flush(append(enc.buf, tagEnd)) }

// write takes b, an extension of enc.buf, and sends it once it is worth a call.
func (enc *Encoder) write(b []byte) error {
	if enc.buf = b; len(b) < bufferSize {
		return nil
	}
	return enc.flush(b)
}

func (enc *Encoder) flush(b []byte) error {
	enc.buf = b[:0]
	return enc.send(b)
}

func (enc *Encoder) send(b []byte) error {
	if enc.err == nil {
		_, enc.err = enc.w.Write(b)
	}
	return enc.err
}

func appendUints(b []byte, values ...uint64) []byte {
	for _, v := range values {
		b = binary.AppendUvarint(b, v)
	}
	return b
}

func appendString(b []byte, s string) []byte {
	return append(appendUints(b, uint64(len(s))), s...)
}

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
