package vmm

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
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

// pageWriter writes pages to a file of a fixed size, and neighbours together.
type pageWriter struct {
	file   *os.File
	size   int64
	offset int64
	run    []byte
}

func (w *pageWriter) write(page snapshot.Page) error {
	offset := page.Number * pageSize
	if offset >= w.size {
		return fmt.Errorf("the snapshot is %w: page %d lies past the end", object.ErrCorrupt, page.Number)
	}
	if offset != w.offset+int64(len(w.run)) || len(w.run) == runPages*pageSize {
		if err := w.flush(); err != nil {
			return err
		}
		w.offset = offset
	}
	w.run = append(w.run, page.Data[:min(pageSize, w.size-offset)]...)
	return nil
}

func (w *pageWriter) flush() error {
	_, err := w.file.WriteAt(w.run, w.offset)
	w.run = w.run[:0]
	return err
}
