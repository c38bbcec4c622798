// Package archive reads and writes the file of a backup. It knows nothing of what the entries mean.
//
// A file is the line "rekindle backup 1", a zstd stream of entries, and the SHA-256 of both.
// An entry is a byte for its kind, the number of its fields, and each field after its length.
// Numbers are unsigned varints.
package archive

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
)

const (
	magic   = "rekindle backup "
	opening = magic + "1\n"

	// These bound what a damaged file can make a reader allocate.
	maxFields    = 8
	maxFieldSize = 64 << 20
	window       = 4 << 20
)

// ErrDamaged means that a file is not as it was written.
var ErrDamaged = errors.New("the archive is damaged or cut short")

// Entry is one item of an archive.
type Entry struct {
	Kind   byte
	Fields [][]byte
}

// Writer writes an archive, which is not valid until it is closed.
type Writer struct {
	out     io.Writer
	sum     hash.Hash
	entries *zstd.Encoder
}

// NewWriter begins an archive.
func NewWriter(out io.Writer) (_ *Writer, err error) {
	w := &Writer{out: out, sum: sha256.New()}
	summed := io.MultiWriter(out, w.sum)
	if _, err := io.WriteString(summed, opening); err != nil {
		return nil, err
	}
	w.entries, err = zstd.NewWriter(summed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(window), zstd.WithEncoderConcurrency(1))
	return w, err
}

// Write adds an entry.
func (w *Writer) Write(kind byte, fields ...[]byte) error {
	if len(fields) > maxFields {
		return fmt.Errorf("an entry of %d fields is too large for an archive", len(fields))
	}
	_, err := w.entries.Write([]byte{kind, byte(len(fields))})
	for _, field := range fields {
		if len(field) > maxFieldSize {
			return fmt.Errorf("a field of %d bytes is too large for an archive", len(field))
		}
		if err == nil {
			_, err = w.entries.Write(binary.AppendUvarint(nil, uint64(len(field))))
		}
		if err == nil {
			_, err = w.entries.Write(field)
		}
	}
	return err
}

// Close ends the archive. It leaves the underlying writer open.
func (w *Writer) Close() error {
	err := w.entries.Close()
	if err == nil {
		_, err = w.out.Write(w.sum.Sum(nil))
	}
	return err
}

// Read visits each entry of a file, and stops at the first error. Damage may come
// to light only at the end, so read a file through once before acting on its entries.
func Read(file *io.SectionReader, visit func(Entry) error) error {
	sum := sha256.New()
	body := bufio.NewReaderSize(io.TeeReader(io.NewSectionReader(file, 0, max(file.Size()-sha256.Size, 0)), sum), 64<<10)
	if err := readOpening(body); err != nil {
		return err
	}
	decoder, err := zstd.NewReader(body, zstd.WithDecoderMaxWindow(window), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	for entries := bufio.NewReader(decoder); ; {
		kind, err := entries.ReadByte()
		if errors.Is(err, io.EOF) {
			break
		}
		var fields [][]byte
		if err == nil {
			fields, err = readFields(entries)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		if err := visit(Entry{kind, fields}); err != nil {
			return err
		}
	}
	want := make([]byte, sha256.Size)
	if _, err := file.ReadAt(want, file.Size()-sha256.Size); err != nil {
		return err
	} else if !bytes.Equal(sum.Sum(nil), want) {
		return fmt.Errorf("%w: its checksum is wrong", ErrDamaged)
	}
	return nil
}

func readOpening(r io.Reader) error {
	line := make([]byte, len(opening))
	switch _, err := io.ReadFull(r, line); {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		return err
	case string(line) == opening:
		return nil
	case err == nil && strings.HasPrefix(string(line), magic):
		return errors.New("the archive is damaged, or from a later release of Rekindle")
	}
	return errors.New("the file is not an archive of `rekindle backup`, or it is damaged")
}

func readFields(r *bufio.Reader) ([][]byte, error) {
	count, err := readNumber(r, maxFields)
	fields := make([][]byte, count)
	for i := 0; i < len(fields) && err == nil; i++ {
		var size uint64
		if size, err = readNumber(r, maxFieldSize); err == nil {
			fields[i] = make([]byte, size)
			_, err = io.ReadFull(r, fields[i])
		}
	}
	return fields, err
}

func readNumber(r io.ByteReader, limit uint64) (uint64, error) {
	n, err := binary.ReadUvarint(r)
	if n > limit {
		return 0, errors.New("an entry is too large")
	}
	return n, err
}
