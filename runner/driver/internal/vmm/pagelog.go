package vmm

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/maphash"
	"io"
	"iter"
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
)

const (
	pageSize = snapshot.PageSize
	// windowPages is how many pages one worker looks at together, and runPages how many it reads at once.
	windowPages = 2048
	runPages    = 64
	maxWorkers  = 8
)

// A pageState is what a log knows of one page: a hash of its content, and whether that has yet to be stored.
type pageState uint64

const (
	// untouched pages are as they were when the machine started.
	untouched pageState = 0
	unstored  pageState = 1
	zeroed    pageState = 2
	hashed    pageState = 4

	stateSize = 8
)

// seed keeps a guest from choosing contents that collide.
var seed = maphash.MakeSeed()

func stateOf(page []byte) pageState {
	if snapshot.IsZero(page) {
		return zeroed
	}
	return (pageState(maphash.Bytes(seed, page)) | hashed) &^ unstored
}

// A pageSource is memory or a disk, as a log sees it.
type pageSource interface {
	io.ReaderAt
	// windows yields the first page of each window that may have been written to.
	windows() iter.Seq2[int64, error]
	// markWritten says which of the pages from first on hold anything that the machine put there.
	markWritten(first int64, written []bool) error
}

// pageLog finds the pages that have changed by their hashes, and keeps a copy of each until
// it is stored. Both are kept in sparse files, so that a large machine costs no more memory.
type pageLog struct {
	part           snapshot.Part
	states, copies *os.File
}

func newPageLog(dir *RunDir, part snapshot.Part) (l *pageLog, err error) {
	l = &pageLog{part: part}
	if l.states, err = dir.NewFile(); err != nil {
		return nil, err
	}
	if l.copies, err = dir.NewFile(); err != nil {
		return nil, errors.Join(err, l.states.Close())
	}
	return l, nil
}

// window holds one worker's buffers.
type window struct {
	written [windowPages]bool
	states  [windowPages * stateSize]byte
	data    [runPages * pageSize]byte
}

var windows = sync.Pool{New: func() any { return new(window) }}

func (w *window) state(i int) pageState {
	return pageState(binary.NativeEndian.Uint64(w.states[i*stateSize:]))
}

func (w *window) set(i int, s pageState) {
	binary.NativeEndian.PutUint64(w.states[i*stateSize:], uint64(s))
}

func (l *pageLog) load(w *window, first int64) error {
	n, err := l.states.ReadAt(w.states[:], first*stateSize)
	if clear(w.states[n:]); errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (l *pageLog) save(w *window, first int64) error {
	_, err := l.states.WriteAt(w.states[:], first*stateSize)
	return err
}

// scan notes what has changed in source. Unless keep is set, it takes all that it finds as stored
// already. If ctx ends it returns early, without an error, and leaves the log sound.
func (l *pageLog) scan(ctx context.Context, source pageSource, keep bool) error {
	workers, failed := errgroup.WithContext(ctx)
	workers.SetLimit(min(runtime.GOMAXPROCS(0), maxWorkers))
	for first, err := range source.windows() {
		if err != nil || failed.Err() != nil {
			return errors.Join(workers.Wait(), err)
		}
		workers.Go(func() error { return l.scanWindow(source, first, keep) })
	}
	return workers.Wait()
}

func (l *pageLog) scanWindow(source pageSource, first int64, keep bool) error {
	w := windows.Get().(*window)
	defer windows.Put(w)
	if err := errors.Join(source.markWritten(first, w.written[:]), l.load(w, first)); err != nil {
		return err
	}
	modified := false
	for i, written := range w.written {
		// The guest has freed this page, so its content no longer matters.
		if !written && w.state(i) != untouched && w.state(i)&^unstored != zeroed {
			w.set(i, zeroed|unstored)
			modified = true
		}
	}
	for from, to := range runs(w.written[:]) {
		changed, err := l.scanRun(w, source, first, from, to, keep)
		if err != nil {
			return err
		}
		modified = modified || changed
	}
	if !modified {
		return nil
	}
	return l.save(w, first)
}

// scanRun reads some pages of a window, and reports whether any has changed.
func (l *pageLog) scanRun(w *window, source pageSource, first int64, from, to int, keep bool) (changed bool, _ error) {
	data, offset := w.data[:(to-from)*pageSize], (first+int64(from))*pageSize
	if _, err := source.ReadAt(data, offset); err != nil {
		return false, err
	}
	var toCopy [runPages]bool
	for i := range to - from {
		state := stateOf(data[i*pageSize:][:pageSize])
		if state == w.state(from+i)&^unstored {
			continue
		}
		if changed = true; keep {
			toCopy[i], state = state != zeroed, state|unstored
		}
		w.set(from+i, state)
	}
	for from, to := range runs(toCopy[:]) {
		if _, err := l.copies.WriteAt(data[from*pageSize:to*pageSize], offset+int64(from)*pageSize); err != nil {
			return true, err
		}
	}
	return changed, nil
}

// runs yields the bounds of each series of true values, in pieces of at most runPages.
func runs(flags []bool) iter.Seq2[int, int] {
	return func(yield func(from, to int) bool) {
		for from := 0; from < len(flags); {
			skipped := slices.Index(flags[from:], true)
			if skipped < 0 {
				return
			}
			from += skipped
			to := from + 1
			for to < min(from+runPages, len(flags)) && flags[to] {
				to++
			}
			if !yield(from, to) {
				return
			}
			from = to
		}
	}
}

// eachWindow loads each window that has any state, until visit returns false or an error.
func (l *pageLog) eachWindow(visit func(w *window, first int64) (bool, error)) error {
	w := windows.Get().(*window)
	defer windows.Put(w)
	for offset, err := range blocksWithData(l.states, int64(len(w.states))) {
		if err == nil {
			err = l.load(w, offset/stateSize)
		}
		if err != nil {
			return err
		}
		if more, err := visit(w, offset/stateSize); !more || err != nil {
			return err
		}
	}
	return nil
}

// changes yields the pages that are not stored. It reports whether to go on.
func (l *pageLog) changes(yield func(snapshot.Page, error) bool) (more bool) {
	more = true
	err := l.eachWindow(func(w *window, first int64) (bool, error) {
		for i := range w.written {
			w.written[i] = w.state(i)&unstored != 0
		}
		for from, to := range runs(w.written[:]) {
			n, err := l.copies.ReadAt(w.data[:(to-from)*pageSize], (first+int64(from))*pageSize)
			for i := from; i < to && more; i++ {
				page, end := snapshot.Page{Part: l.part, Number: first + int64(i)}, (i-from+1)*pageSize
				if w.state(i)&hashed != 0 {
					if end > n { // only zeros may lie past the end of the copies
						return false, err
					}
					page.Data = w.data[end-pageSize : end]
				}
				more = yield(page, nil)
			}
		}
		return more, nil
	})
	if err != nil {
		yield(snapshot.Page{}, err)
	}
	return more && err == nil
}

// markStored lets go of the copies.
func (l *pageLog) markStored() error {
	err := l.eachWindow(func(w *window, first int64) (bool, error) {
		before := w.states
		for i := range windowPages {
			w.set(i, w.state(i)&^unstored)
		}
		if w.states == before {
			return true, nil
		}
		return true, l.save(w, first)
	})
	return errors.Join(err, l.copies.Truncate(0))
}

// forget makes the next scan find every written page.
func (l *pageLog) forget() error { return errors.Join(l.states.Truncate(0), l.copies.Truncate(0)) }
