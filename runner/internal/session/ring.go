package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sort"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/runner/internal/scratch"
)

const (
	// ringSize is how much of a process's output is kept, and maxRuns how
	// often it may switch between stdout and stderr in that.
	ringSize = 16 << 20
	maxRuns  = 16 << 10
	// inFlight is how much a client may have been sent and not received. The
	// ring keeps that much behind each reader, for when it reconnects.
	inFlight = ringSize * 3 / 4
	// placeKept is how long a reader's place is kept before it has come, or after it has left.
	placeKept = 10 * time.Second
)

// The first byte of a message of output.
const (
	stdoutByte = 1
	stderrByte = 2
)

var errForgotten = errors.New("the process was forgotten")

// outputRing keeps a process's newest output in a ring on disk. It overwrites nothing
// that a reader has yet to read: the process waits instead.
type outputRing struct {
	mu         sync.Mutex
	changed    sync.Cond
	ring       *os.File // nil once closed
	start, end int64
	runs       []run
	readers    map[*reader]bool
	finished   bool
}

// run is where the output switches to a stream.
type run struct {
	offset int64
	stream byte
}

type reader struct {
	output *outputRing
	offset int64
}

func newOutputRing(dir string) (*outputRing, error) {
	ring, err := scratch.File(dir)
	if err != nil {
		return nil, fmt.Errorf("keep the process's output: %w", err)
	}
	s := &outputRing{ring: ring, readers: map[*reader]bool{}}
	s.changed.L = &s.mu
	s.open(0).leave() // whoever started the process is about to attach
	return s, nil
}

type streamWriter struct {
	output *outputRing
	stream byte
}

func (s *outputRing) writer(stream byte) io.Writer { return streamWriter{s, stream} }

func (w streamWriter) Write(p []byte) (int, error) {
	s := w.output
	s.mu.Lock()
	defer s.mu.Unlock()
	for rest := p; len(rest) > 0 && s.ring != nil; {
		piece := rest[:min(int64(len(rest)), ringSize-s.end%ringSize)]
		if !s.makeRoom(len(piece)) {
			s.changed.Wait()
			continue
		}
		if _, err := s.ring.WriteAt(piece, s.end%ringSize); err != nil {
			s.start = s.end + int64(len(piece)) // readers are told of the gap
		}
		if len(s.runs) == 0 || s.runs[len(s.runs)-1].stream != w.stream {
			s.runs = append(s.runs, run{s.end, w.stream})
		}
		s.end, rest = s.end+int64(len(piece)), rest[len(piece):]
		s.changed.Broadcast()
	}
	return len(p), nil
}

// makeRoom drops the oldest output, unless a reader needs it.
func (s *outputRing) makeRoom(size int) bool {
	start := max(s.start, s.end+int64(size)-ringSize)
	if len(s.runs) >= maxRuns {
		start = max(start, s.runs[1].offset)
	}
	for r := range s.readers {
		needed := r.offset
		if len(s.runs) < maxRuns {
			needed -= inFlight
		}
		if max(needed, s.start) < start {
			return false
		}
	}
	for s.start = start; len(s.runs) > 1 && s.runs[1].offset <= start; {
		s.runs = s.runs[1:]
	}
	return true
}

// finish says that no more will be written.
func (s *outputRing) finish() { s.change(func() { s.finished = true }) }

func (s *outputRing) close() {
	s.change(func() {
		_ = s.ring.Close() // nothing in it is needed, and nil is refused gently
		s.ring = nil
	})
}

func (s *outputRing) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	s.changed.Broadcast()
}

func (s *outputRing) size() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end
}

func (s *outputRing) open(offset int64) *reader {
	r := &reader{output: s, offset: offset}
	s.change(func() {
		// One who has come takes over from those who were waited for.
		for other, present := range s.readers {
			if !present {
				delete(s.readers, other)
			}
		}
		s.readers[r] = true
	})
	return r
}

// leave keeps the reader's place a little longer, for a client that reconnects.
func (r *reader) leave() {
	r.output.change(func() { r.output.readers[r] = false })
	time.AfterFunc(placeKept, func() { r.output.change(func() { delete(r.output.readers, r) }) })
}

// next waits for output, and returns a message of it in buf, and its offset. It
// gives io.EOF after the last.
func (r *reader) next(ctx context.Context, buf []byte) (message []byte, offset int64, _ error) {
	s := r.output
	defer context.AfterFunc(ctx, func() { s.change(func() {}) })()
	s.mu.Lock()
	defer s.mu.Unlock()
	for ctx.Err() == nil && s.ring != nil && !s.finished && max(r.offset, s.start) >= s.end {
		s.changed.Wait()
	}
	switch offset = max(r.offset, s.start); {
	case ctx.Err() != nil:
		return nil, offset, ctx.Err()
	case s.ring == nil:
		return nil, offset, errForgotten
	case offset >= s.end:
		return nil, offset, io.EOF
	}
	following, end := sort.Search(len(s.runs), func(i int) bool { return s.runs[i].offset > offset }), s.end
	if following < len(s.runs) {
		end = s.runs[following].offset
	}
	message = buf[:1+min(end-offset, int64(len(buf)-1), ringSize-offset%ringSize)]
	message[0] = s.runs[following-1].stream
	_, err := s.ring.ReadAt(message[1:], offset%ringSize)
	r.offset = offset + int64(len(message)-1)
	s.changed.Broadcast()
	return message, offset, err
}
