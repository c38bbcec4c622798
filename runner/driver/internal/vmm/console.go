package vmm

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// consoleBytes holds a kernel panic with its stack trace.
const consoleBytes = 16 << 10

// tail keeps the end of what is written to it.
type tail struct {
	mu  sync.Mutex
	buf []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buf = append(t.buf, last(p)...)
	if len(t.buf) > 2*consoleBytes {
		t.buf = append(t.buf[:0], last(t.buf)...)
	}
	return len(p), nil
}

// String drops control characters: a guest wrote this, and a terminal may show it.
func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsPrint(r) && r != unicode.ReplacementChar {
			return r
		}
		return -1
	}, string(last(t.buf)))
}

func last(p []byte) []byte { return p[max(0, len(p)-consoleBytes):] }

// lineWatcher watches a stream for lines that hold certain texts.
type lineWatcher struct {
	texts   []string
	onMatch func(line string)
	line    []byte
}

func (w *lineWatcher) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		w.line = last(append(w.line, piece...))
		if !bytes.HasSuffix(piece, []byte("\n")) {
			break
		}
		line := string(bytes.TrimSpace(w.line))
		w.line = w.line[:0]
		if slices.ContainsFunc(w.texts, func(text string) bool { return strings.Contains(line, text) }) {
			w.onMatch(line)
		}
	}
	return len(p), nil
}
