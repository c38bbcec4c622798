package tree

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// pageSize is the smallest hole.
const pageSize = 4096

var zeroPage [pageSize]byte

// sendContents cuts a file at multiples of BlockSize, so that a write in place
// changes only the blocks it touches, and leaves out holes and zeros.
func (s *scanner) sendContents(d folder, n *node, size int64) (err error) {
	f, err := d.openFile(n.name, unix.O_RDONLY|unix.O_NONBLOCK) // it may have become a fifo
	if err != nil {
		return err
	}
	defer closeInto(&err, f)
	for offset := int64(0); offset < size; offset += BlockSize {
		// On ext4 a seek also waits for a write that is under way, whose stamp is already set.
		if size > BlockSize || s.live() {
			offset, err = f.Seek(offset, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				return nil // the rest is a hole
			} else if err != nil {
				return err
			}
			offset -= offset % BlockSize
		}
		data := s.buf[:max(0, min(BlockSize, size-offset))]
		if _, err := f.ReadAt(data, offset); err != nil {
			return d.wrap("read", n.name, err)
		}
		if start, end := trimZeros(data); start < end {
			if err := s.sendBlock(n, offset+int64(start), data[start:end]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scanner) sendBlock(n *node, offset int64, data []byte) error {
	b := Block{Offset: offset, Size: len(data), Data: data}
	if b.Size < minSummed {
		return s.enc.Block(b)
	}
	if s.held == nil {
		s.held = map[Sum]bool{}
		s.tree.base.collectSums(s.held)
	}
	b.Sum = sha256.Sum256(data)
	if s.held[b.Sum] {
		b.Data = nil
	}
	s.held[b.Sum] = true
	n.sums = append(n.sums, b.Sum)
	return s.enc.Block(b)
}

// trimZeros returns the bounds of data without the pages of zeros at its ends.
func trimZeros(data []byte) (start, end int) {
	start, end = skipPages(data, 0, true), len(data)
	for start < end {
		last := (end - 1) / pageSize * pageSize
		if !zeroAt(data, last) {
			break
		}
		end = last
	}
	return start, end
}

// writeSparse writes data at offset, but leaves holes for its pages of zeros.
func writeSparse(f *os.File, data []byte, offset int64) error {
	for end := 0; end < len(data); {
		start := skipPages(data, end, true)
		end = skipPages(data, start, false)
		if _, err := f.WriteAt(data[start:end], offset+int64(start)); err != nil {
			return err
		}
	}
	return nil
}

// skipPages advances i past the pages that are all zeros, or past those that are not.
func skipPages(data []byte, i int, zero bool) int {
	for i < len(data) && zeroAt(data, i) == zero {
		i += pageSize
	}
	return min(i, len(data))
}

func zeroAt(data []byte, i int) bool {
	page := data[i:min(i+pageSize, len(data))]
	return bytes.Equal(page, zeroPage[:len(page)])
}
