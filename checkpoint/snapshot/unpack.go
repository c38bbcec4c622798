package snapshot

import (
	"errors"
	"fmt"
	"io"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// Target takes the pages of one part.
type Target struct {
	io.WriterAt
	Size int64
	// Used says that it holds older pages, so that zeros have to be written too.
	Used bool
}

// Unpack writes each page at its place.
func Unpack(pages Pages, memory, disk Target) error {
	parts := map[Part]*runWriter{Memory: {Target: memory}, Disk: {Target: disk}}
	for page, err := range pages {
		if w := parts[page.Part]; err == nil && w != nil {
			err = w.write(page)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(parts[Memory].flush(), parts[Disk].flush())
}

// runWriter writes neighbouring pages together.
type runWriter struct {
	Target
	offset int64
	run    []byte
}

const maxRun = 64 * PageSize

func (w *runWriter) write(page Page) error {
	offset := page.Number * PageSize
	switch {
	case page.Data == nil && (!w.Used || offset >= w.Size):
		return nil
	case offset >= w.Size:
		return fmt.Errorf("the snapshot is %w: page %d lies past the end", object.ErrCorrupt, page.Number)
	case page.Data == nil:
		page.Data = zeros[:]
	}
	if offset != w.offset+int64(len(w.run)) || len(w.run) == maxRun {
		if err := w.flush(); err != nil {
			return err
		}
		w.offset = offset
	}
	w.run = append(w.run, page.Data[:min(PageSize, w.Size-offset)]...)
	return nil
}

func (w *runWriter) flush() (err error) {
	if len(w.run) > 0 {
		_, err = w.WriteAt(w.run, w.offset)
	}
	w.run = w.run[:0]
	return err
}
