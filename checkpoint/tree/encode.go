package tree

import (
	"encoding/binary"
	"fmt"
	"io"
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
