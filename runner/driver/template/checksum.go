package template

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Stamp changes when any of the files is replaced or written to.
func Stamp(paths ...string) string {
	var stamp []byte
	for _, path := range paths {
		var stat unix.Stat_t
		err := unix.Stat(path, &stat)
		stamp = fmt.Appendln(stamp, err, stat.Dev, stat.Ino, stat.Size, stat.Ctim)
	}
	return string(stamp)
}

// checksum guards against damage, not against malice.
func checksum(files Files) (string, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	var err error
	for _, path := range files.own() {
		err = errors.Join(err, hashSparse(sum, path))
	}
	return fmt.Sprintf("%x\n", sum.Sum(nil)), err
}

const pageSize = 4096

var zeroPage [pageSize]byte

// hashSparse hashes a file's size, and each page that is not zero with its place.
// So it need not read holes, nor care whether zeros are stored as such.
func hashSparse(sum hash.Hash, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // It was only read.
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var number [8]byte
	mark := func(n int64) { sum.Write(binary.BigEndian.AppendUint64(number[:0], uint64(n))) }
	mark(size)

	buf := make([]byte, 64*pageSize)
	for offset := int64(0); offset < size; {
		if offset, err = f.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil {
			return err
		}
		offset -= offset % pageSize
		data := buf[:min(int64(len(buf)), size-offset)]
		if _, err := f.ReadAt(data, offset); err != nil {
			return fmt.Errorf("read %s: %w", path, err)
		}
		for page := range slices.Chunk(data, pageSize) {
			if !bytes.Equal(page, zeroPage[:len(page)]) {
				mark(offset)
				sum.Write(page)
			}
			offset += int64(len(page))
		}
	}
	return nil
}
