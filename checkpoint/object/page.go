package object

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

// PutFunc stores data under a name of its own choice, which it returns. It may
// keep data, so the caller must not change it afterwards.
type PutFunc func(data []byte) (name string, err error)

// Page is one piece of a long list.
type Page struct {
	Name string `json:"name"`
	Sum  string `json:"sha256"`
}

// PageWriter cuts what is written to it into pages, at places that the nearby
// content picks. An insertion thus leaves the pages around it as they were, and
// those are not stored again.
type PageWriter struct {
	put   PutFunc
	known map[string]string // name by sum
	pages []Page
	buf   []byte
	hash  uint64
}

// NewPageWriter starts a list that reuses the pages of parent, its previous version.
func NewPageWriter(parent []Page, put PutFunc) *PageWriter {
	known := make(map[string]string, len(parent))
	for _, p := range parent {
		known[p.Sum] = p.Name
	}
	return &PageWriter{put: put, known: known}
}

func (w *PageWriter) Write(p []byte) (int, error) {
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

// Finish stores the last page, and returns them all.
func (w *PageWriter) Finish() ([]Page, error) {
	err := w.flush()
	return w.pages, err
}

func (w *PageWriter) flush() (err error) {
	if len(w.buf) == 0 {
		return nil
	}
	p := Page{Sum: hexSum(w.buf)}
	if p.Name = w.known[p.Sum]; p.Name != "" {
		w.buf = w.buf[:0]
	} else {
		p.Name, err = w.put(w.buf)
		w.buf = nil
	}
	w.pages = append(w.pages, p)
	return err
}

// ReadPages reads the pages, whose names lack prefix, as one stream. It verifies each.
func ReadPages(ctx context.Context, store Store, prefix string, pages []Page) *Download {
	return NewDownload(ctx, len(pages), Concurrency-1, func(ctx context.Context, i int) ([]byte, error) {
		name := prefix + pages[i].Name
		data, err := Read(ctx, store, name)
		if err == nil && hexSum(data) != pages[i].Sum {
			return nil, Corrupt(name, ErrChecksum)
		}
		return data, err
	})
}

func hexSum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
