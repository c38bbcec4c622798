package checkpoint

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
)

const (
	minPage = 32 << 10
	maxPage = 256 << 10
	// A page ends where the top cutBits bits of a rolling hash are zero: on
	// average 32 KiB past minPage.
	cutBits = 15
)

// page is one object of a manifest's list of files or of packs.
type page struct {
	Name string `json:"name"`
	Sum  string `json:"sha256"`
}

// pageWriter cuts what is written to it into pages, at places that the nearby
// content picks. An insertion thus leaves the pages around it as they were, and
// those are not stored again.
type pageWriter struct {
	put   func(data []byte) (name string, err error)
	known map[string]string // name by sum
	pages []page
	buf   []byte
	hash  uint64
}

func newPageWriter(parent []page, put func([]byte) (string, error)) *pageWriter {
	known := make(map[string]string, len(parent))
	for _, p := range parent {
		known[p.Sum] = p.Name
	}
	return &pageWriter{put: put, known: known}
}

func (w *pageWriter) Write(p []byte) (int, error) {
	for i, b := range p {
		w.buf = append(w.buf, b)
		// Each step shifts the hash, so it depends on the last 64 bytes alone.
		w.hash = w.hash<<1 + (uint64(b)+1)*0x9e3779b97f4a7c15
		if len(w.buf) >= minPage && w.hash>>(64-cutBits) == 0 || len(w.buf) == maxPage {
			if err := w.flush(); err != nil {
				return i, err
			}
		}
	}
	return len(p), nil
}

func (w *pageWriter) flush() (err error) {
	if len(w.buf) == 0 {
		return nil
	}
	p := page{Sum: hexSum(w.buf)}
	if p.Name = w.known[p.Sum]; p.Name != "" {
		w.buf = w.buf[:0]
	} else {
		p.Name, err = w.put(w.buf)
		w.buf = nil
	}
	w.pages = append(w.pages, p)
	return err
}

// readPages reads the pages as one stream, and verifies each.
func readPages(ctx context.Context, store Store, prefix string, pages []page) *download {
	return newDownload(ctx, len(pages), transfers-1, func(ctx context.Context, i int) ([]byte, error) {
		name := prefix + pages[i].Name
		data, err := getObject(ctx, store, name)
		if err == nil && hexSum(data) != pages[i].Sum {
			return nil, corrupt(name, errChecksum)
		}
		return data, err
	})
}

func hexSum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
