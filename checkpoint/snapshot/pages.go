package snapshot

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// PageSize is the unit in which changes are found and stored.
const PageSize = 4096

// Part is a part of a VM that is made of pages.
type Part uint8

// The parts, in the order of their pages.
const (
	Memory Part = iota
	Disk
)

// Page is one page of a part.
type Page struct {
	Part   Part
	Number int64
	// Data is nil for zeros. It is valid until the next page is yielded.
	Data []byte
}

// Pages yields pages in order, and stops after an error.
type Pages = iter.Seq2[Page, error]

const partShift = 48

func (p Page) address() uint64 { return uint64(p.Part)<<partShift + uint64(p.Number) + 1 }

func pageAt(address uint64) Page {
	return Page{Part: Part((address - 1) >> partShift), Number: int64((address - 1) % (1 << partShift))}
}

var zeros [PageSize]byte

// IsZero reports whether a page's data is all zeros.
func IsZero(data []byte) bool { return bytes.Equal(data, zeros[:len(data)]) }

func encode(w io.Writer, pages Pages) error {
	var last uint64
	var header []byte
	for page, err := range pages {
		if err != nil {
			return err
		}
		if page.address() <= last {
			return fmt.Errorf("page %d is out of order", page.Number)
		}
		word := (page.address() - last) << 1
		if last = page.address(); page.Data != nil {
			word |= 1
		}
		header = binary.AppendUvarint(header[:0], word)
		if _, err := w.Write(header); err != nil {
			return err
		}
		if _, err := w.Write(page.Data); err != nil {
			return err
		}
	}
	_, err := w.Write([]byte{0})
	return err
}

// decode reads the layer that open returns, and closes it.
func decode(name string, open func() (io.ReadCloser, error)) Pages {
	return func(yield func(Page, error) bool) {
		layer, err := open()
		if err == nil {
			err = errors.Join(readPages(bufio.NewReader(layer), yield), layer.Close())
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = object.Corrupt(name, errors.New("it is cut short"))
		}
		if err != nil {
			yield(Page{}, err)
		}
	}
}

func readPages(r *bufio.Reader, yield func(Page, error) bool) error {
	data := make([]byte, PageSize)
	for address := uint64(0); ; {
		word, err := binary.ReadUvarint(r)
		if err != nil {
			return err
		}
		if word == 0 {
			_, err := io.Copy(io.Discard, r) // a blob is verified at its end
			return err
		}
		address += word >> 1
		page := pageAt(address)
		if word&1 != 0 {
			if _, err := io.ReadFull(r, data); err != nil {
				return err
			}
			page.Data = data
		}
		if !yield(page, nil) {
			return nil
		}
	}
}

// overlay yields the pages of both, and of two at one address the upper one.
func overlay(lower, upper Pages) Pages {
	return func(yield func(Page, error) bool) {
		next, stop := iter.Pull2(upper)
		defer stop()
		top, topErr, more := next()
		// yieldUpTo passes on the upper pages up to an address, and reports whether the last was at it.
		yieldUpTo := func(address uint64) (covered, ok bool) {
			for ; more && (topErr != nil || top.address() <= address); top, topErr, more = next() {
				if !yield(top, topErr) || topErr != nil {
					return false, false
				}
				covered = top.address() == address
			}
			return covered, true
		}
		for page, err := range lower {
			if err != nil {
				yield(Page{}, err)
				return
			}
			if covered, ok := yieldUpTo(page.address()); !ok || !covered && !yield(page, nil) {
				return
			}
		}
		yieldUpTo(^uint64(0))
	}
}
