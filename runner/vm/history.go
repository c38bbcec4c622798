package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/runner/internal/scratch"
)

const (
	// historySize is how much of a process's output is kept, and maxRuns how
	// often it may switch between stdout and stderr in that.
	historySize = 16 << 20
	maxRuns     = 16 << 10
	// inFlight is how much a client may have been sent and not received. The
	// ring keeps that much behind each reader, for when it reconnects.
	inFlight = historySize * 3 / 4
	// placeKept is how long a reader's place is kept before it has come, or after it has left.
	placeKept = 10 * time.Second
)

// Stream is where a process printed something.
type Stream byte

// The streams. All output of a terminal is Stdout.
const (
	Stdout Stream = 1
	Stderr Stream = 2
)

var errForgotten = errors.New("the process was forgotten")

// History keeps a process's newest output in a ring on disk. It overwrites nothing
// that a reader has yet to read: the process waits instead.
type History struct {
	mu         sync.Mutex
	changed    sync.Cond
	ring       *os.File // nil once closed
	start, end int64
	runs       []run
	// readers maps each to true while it is attached, and to false while only its place is kept.
	readers  map[*Reader]bool
	finished bool
}

// run is where the output switches to a stream.
type run struct {
	Offset int64  `json:"offset"`
	Stream Stream `json:"stream"`
}

// Reader reads a History from some offset on.
type Reader struct {
	history *History
	offset  int64
}

func newHistory(dir string) (*History, error) {
	ring, err := scratch.File(dir)
	if err != nil {
		return nil, fmt.Errorf("keep the process's output: %w", err)
	}
	h := &History{ring: ring, readers: map[*Reader]bool{}}
	h.changed.L = &h.mu
	h.Open(0).Leave() // whoever started the process is about to attach
	return h, nil
}

// historyState is all of a History but the bytes from Start to End.
type historyState struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	Runs  []run `json:"runs"`
}

// state returns a reader that is valid until the next write.
func (h *History) state() (historyState, io.Reader) {
	h.mu.Lock()
	defer h.mu.Unlock()
	from, first := h.start%historySize, h.beforeWrap()
	kept := io.MultiReader(io.NewSectionReader(h.ring, from, first), io.NewSectionReader(h.ring, 0, h.end-h.start-first))
	return historyState{h.start, h.end, slices.Clone(h.runs)}, kept
}

// beforeWrap is how many of the kept bytes come before the end of the ring.
func (h *History) beforeWrap() int64 { return min(h.end-h.start, historySize-h.start%historySize) }

func restoreHistory(dir string, s historyState, kept io.Reader) (*History, error) {
	h, err := newHistory(dir)
	if err != nil {
		return nil, err
	}
	h.start, h.end, h.runs = s.Start, s.End, s.Runs
	if _, err = io.CopyN(io.NewOffsetWriter(h.ring, h.start%historySize), kept, h.beforeWrap()); err == nil {
		_, err = io.CopyN(io.NewOffsetWriter(h.ring, 0), kept, h.end-h.start-h.beforeWrap())
	}
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

type streamWriter struct {
	history *History
	stream  Stream
}

func (h *History) writer(stream Stream) io.Writer { return streamWriter{h, stream} }

func (w streamWriter) Write(p []byte) (int, error) {
	h := w.history
	h.mu.Lock()
	defer h.mu.Unlock()
	for rest := p; len(rest) > 0 && h.ring != nil; {
		piece := rest[:min(int64(len(rest)), historySize-h.end%historySize)]
		if !h.makeRoom(len(piece)) {
			h.changed.Wait()
			continue
		}
		if _, err := h.ring.WriteAt(piece, h.end%historySize); err != nil {
			h.start = h.end + int64(len(piece)) // readers are told of the gap
		}
		if len(h.runs) == 0 || h.runs[len(h.runs)-1].Stream != w.stream {
			h.runs = append(h.runs, run{h.end, w.stream})
		}
		h.end, rest = h.end+int64(len(piece)), rest[len(piece):]
		h.changed.Broadcast()
	}
	return len(p), nil
}

// makeRoom drops the oldest output, unless a reader needs it.
func (h *History) makeRoom(size int) bool {
	start := max(h.start, h.end+int64(size)-historySize)
	if len(h.runs) >= maxRuns {
		start = max(start, h.runs[1].Offset)
	}
	for r := range h.readers {
		needed := r.offset
		if len(h.runs) < maxRuns {
			needed -= inFlight
		}
		if max(needed, h.start) < start {
			return false
		}
	}
	for h.start = start; len(h.runs) > 1 && h.runs[1].Offset <= start; {
		h.runs = h.runs[1:]
	}
	return true
}

// finish says that no more will be written.
func (h *History) finish() { h.change(func() { h.finished = true }) }

func (h *History) close() {
	h.change(func() {
		_ = h.ring.Close() // nothing in it is needed, and nil is refused gently
		h.ring = nil
	})
}

func (h *History) change(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
	h.changed.Broadcast()
}

// Size is how many bytes the process has printed, on both streams together.
func (h *History) Size() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.end
}

// Open returns a reader that starts at an offset, which is at most Size.
func (h *History) Open(offset int64) *Reader {
	r := &Reader{history: h, offset: offset}
	h.change(func() {
		// A reader that attaches is taken for the one whose place was kept.
		for other, present := range h.readers {
			if !present {
				delete(h.readers, other)
			}
		}
		h.readers[r] = true
	})
	return r
}

// Leave keeps the reader's place a little longer, for a client that reconnects.
func (r *Reader) Leave() {
	r.history.change(func() { r.history.readers[r] = false })
	time.AfterFunc(placeKept, func() { r.history.change(func() { delete(r.history.readers, r) }) })
}

// Piece is a piece of output, and where it lies.
type Piece struct {
	Stream Stream
	// Offset is past the reader's if the output between is no longer kept.
	Offset int64
	Data   []byte
}

// Next waits for output, and reads it into buf. After the last it gives [io.EOF], with the offset of the end.
func (r *Reader) Next(ctx context.Context, buf []byte) (Piece, error) {
	h := r.history
	defer context.AfterFunc(ctx, func() { h.change(func() {}) })()
	h.mu.Lock()
	defer h.mu.Unlock()
	for ctx.Err() == nil && h.ring != nil && !h.finished && max(r.offset, h.start) >= h.end {
		h.changed.Wait()
	}
	offset := max(r.offset, h.start)
	switch {
	case ctx.Err() != nil:
		return Piece{Offset: offset}, ctx.Err()
	case h.ring == nil:
		return Piece{Offset: offset}, errForgotten
	case offset >= h.end:
		return Piece{Offset: offset}, io.EOF
	}
	following, end := sort.Search(len(h.runs), func(i int) bool { return h.runs[i].Offset > offset }), h.end
	if following < len(h.runs) {
		end = h.runs[following].Offset
	}
	piece := Piece{h.runs[following-1].Stream, offset, buf[:min(end-offset, int64(len(buf)), historySize-offset%historySize)]}
	_, err := h.ring.ReadAt(piece.Data, offset%historySize)
	r.offset = offset + int64(len(piece.Data))
	h.changed.Broadcast()
	return piece, err
}
