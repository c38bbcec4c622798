package vmm

import (
	"errors"
	"io"
	"iter"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
)

// blocksWithData yields the offset of each block of a file that is not all holes.
func blocksWithData(f *os.File, blockSize int64) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for offset := int64(0); ; offset += blockSize {
			data, err := f.Seek(offset, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				return
			}
			if offset = data - data%blockSize; !yield(offset, err) || err != nil {
				return
			}
		}
	}
}

// markData sets the flags of those pages, from first on, that are not holes in a file.
func markData(f *os.File, first int64, flags []bool) error {
	for offset, end := first*pageSize, (first+int64(len(flags)))*pageSize; offset < end; {
		from, err := f.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err == nil {
			offset, err = f.Seek(from, unix.SEEK_HOLE)
		}
		if err != nil {
			return err
		}
		for page := from / pageSize; page*pageSize < min(offset, end); page++ {
			flags[page-first] = true
		}
	}
	return nil
}

// sparseFile is a file as a pageSource. All but its holes count as written.
type sparseFile struct{ *os.File }

// ReadAt fills up a last page that the file holds only part of.
func (f sparseFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if clear(p[n:]); errors.Is(err, io.EOF) {
		return len(p), nil
	}
	return n, err
}

func (f sparseFile) windows() iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for offset, err := range blocksWithData(f.File, windowPages*pageSize) {
			if !yield(offset/pageSize, err) {
				return
			}
		}
	}
}

func (f sparseFile) markWritten(first int64, written []bool) error {
	clear(written)
	return markData(f.File, first, written)
}

// memoryPages yields the pages of a file of memory that are not zeros.
func memoryPages(f *os.File) snapshot.Pages {
	return func(yield func(snapshot.Page, error) bool) {
		data := make([]byte, runPages*pageSize)
		for offset, err := range blocksWithData(f, int64(len(data))) {
			if err == nil {
				_, err = sparseFile{f}.ReadAt(data, offset)
			}
			if err != nil {
				yield(snapshot.Page{}, err)
				return
			}
			for i := range int64(runPages) {
				page := snapshot.Page{Part: snapshot.Memory, Number: offset/pageSize + i, Data: data[i*pageSize:][:pageSize]}
				if !snapshot.IsZero(page.Data) && !yield(page, nil) {
					return
				}
			}
		}
	}
}

// copySparse copies all but the holes of a file.
func copySparse(to io.WriterAt, path string) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close() //nolint:errcheck // It is only read.
	return snapshot.Unpack(memoryPages(from), snapshot.Target{WriterAt: to, Size: math.MaxInt64}, snapshot.Target{})
}
