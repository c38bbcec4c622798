package tree

import (
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
)

// Options selects the paths that a Tree saves. They are absolute, with the
// tree's root as "/", and each takes in all that is below it.
type Options struct {
	Include []string // none: everything
	Exclude []string // wins over Include
	// SkipPrefix, unless empty, leaves out the files and folders whose names start with it.
	SkipPrefix string
}

// Covers reports whether a path lies within Include and outside of Exclude. It follows no link.
func (o Options) Covers(name string) bool {
	holds := func(dir string) bool { return dir == "/" || name == dir || Below(name, dir) }
	return (len(o.Include) == 0 || slices.ContainsFunc(o.Include, holds)) && !slices.ContainsFunc(o.Exclude, holds)
}

// Tree tracks the changes to a folder. Its methods may be called from any goroutine.
type Tree struct {
	root             string
	include, exclude []string
	skipPrefix       string

	mu      sync.Mutex
	header  Header // of the last scan
	base    *node  // what the receiver is sure to hold
	pending *node  // what it holds if it took the last scan; nil after AckScan
}

// New returns a Tree for the folder root, of which nothing is saved yet.
// The attributes of root itself are never saved.
func New(root string, opts Options) *Tree {
	if len(opts.Include) == 0 {
		opts.Include = []string{"/"}
	}
	return &Tree{root: root, include: cleanAll(opts.Include), exclude: cleanAll(opts.Exclude), skipPrefix: opts.SkipPrefix, base: &node{}}
}

// Restore fills the folder, which must be empty, from a whole stream.
// The next Scan holds only what changed afterwards.
func (t *Tree) Restore(r io.Reader) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	index, err := restore(t.root, r)
	if err != nil {
		return fmt.Errorf("restore files: %w", err)
	}
	t.header, t.base, t.pending = Header{}, index, nil
	return nil
}

// Scan writes the changes since the last AckScan or Restore to w.
//
// Nothing may write to the folder meanwhile, and the caller must have synced
// its file system: only that makes the next write through a shared mapping
// update the file's times.
func (t *Tree) Scan(w io.Writer) error { return t.scan(w, &scanner{}) }

// ScanLive is Scan while programs go on writing, after a sync that began at
// synced. The stream is valid, but its files may be torn, and from different
// moments. The next scan sends again all that may have changed since the sync.
//
// It returns the time that it spent on changed paths.
func (t *Tree) ScanLive(w io.Writer, synced time.Time) (reading time.Duration, err error) {
	// File times come from a coarse clock, and are set a moment before the write.
	const margin = 100 * time.Millisecond
	s := &scanner{synced: synced.Add(-margin)}
	err = t.scan(w, s)
	return s.reading, err
}

func (t *Tree) scan(w io.Writer, s *scanner) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pending != nil {
		// The receiver may have committed the last scan though AckScan was never
		// called, so this one has to be right either way.
		t.base, t.pending = common(t.base, t.pending), nil
	}
	t.header.Seq++
	enc := NewEncoder(w, t.header)
	index, err := s.run(t, enc)
	if err == nil {
		t.pending = index // even if Close fails: the end mark may have got through
		err = enc.Close()
	}
	if err != nil {
		return fmt.Errorf("scan files: %w", err)
	}
	return nil
}

// AckScan records that the receiver took the last Scan. Without it, the next
// Scan reports those changes again.
func (t *Tree) AckScan() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pending != nil {
		t.header.Base, t.base, t.pending = t.header.Seq, t.pending, nil
	}
}

// included reports whether p is, or lies in, one of the included paths.
func (t *Tree) included(p string) bool { return covers(t.include, p) }

// wanted reports whether p is saved, for its own sake or as the way to an included path.
func (t *Tree) wanted(p string) bool {
	if covers(t.exclude, p) || t.skipPrefix != "" && strings.HasPrefix(path.Base(p), t.skipPrefix) {
		return false
	}
	return t.included(p) || slices.ContainsFunc(t.include, func(inc string) bool { return Below(inc, p) })
}

func covers(dirs []string, p string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return p == dir || Below(p, dir) })
}

func cleanAll(paths []string) []string {
	clean := make([]string, len(paths))
	for i, p := range paths {
		clean[i] = strings.TrimSuffix(path.Clean("/"+p), "/")
	}
	return clean
}

// closeInto closes c and adds any failure to *err.
func closeInto(err *error, c io.Closer) { *err = errors.Join(*err, c.Close()) }
