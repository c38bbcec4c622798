package tree

import (
	"bytes"
	"os"
)

// pageSize is the smallest hole.
const pageSize = 4096

var zeroPage [pageSize]byte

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
