// Package store keeps finished root disks within a size limit.
//
// Each disk has a folder v1/KEY, which is assembled under tmp and enters and
// leaves by a rename, so that a crash leaves a whole entry or none.
package store

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// formatDir is named for the version of the stored format.
const formatDir = "v1"

// A Store is safe for concurrent use. Its folder must be its alone.
type Store struct {
	dir, tmp string
	maxBytes int64

	mu      sync.Mutex
	entries map[string]*Entry
	// newest was used last, as its record's time already says.
	newest *Entry
}

// Open loads the store in dir, and clears what a crash left there.
func Open(dir string, maxBytes int64) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Store{
		dir: filepath.Join(dir, formatDir), tmp: filepath.Join(dir, "tmp"),
		maxBytes: maxBytes, entries: map[string]*Entry{},
	}
	if err := errors.Join(os.RemoveAll(s.tmp), os.MkdirAll(s.tmp, 0o700), os.MkdirAll(s.dir, 0o700)); err != nil {
		return nil, err
	}
	found, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, err
	}
	for _, f := range found {
		e := &Entry{store: s, key: f.Name()}
		if e.load() == nil && e.intact() {
			s.entries[e.key] = e
		} else if err := os.RemoveAll(e.dir()); err != nil {
			return nil, fmt.Errorf("remove damaged entry: %w", err)
		}
	}
	s.evict()
	return s, nil
}

// Scratch returns a file without a name, which lasts until it is closed.
func (s *Store) Scratch() (*os.File, error) {
	f, err := os.CreateTemp(s.tmp, "scratch-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Acquire returns the entry with the given key, or nil. The caller must release it.
func (s *Store) Acquire(key string) *Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.acquire(s.entries[key])
}

// AcquireAlias is like Acquire, for the entry that last got the given alias.
func (s *Store) AcquireAlias(alias string) *Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if slices.Contains(e.record.Aliases, alias) {
			return s.acquire(e)
		}
	}
	return nil
}

func (s *Store) acquire(e *Entry) *Entry {
	if e == nil {
		return nil
	}
	if !e.intact() {
		delete(s.entries, e.key) // Add replaces what is left of its folder
		return nil
	}
	e.users++
	e.touch()
	return e
}

// evict removes the least recently used disks that nobody holds, until the rest fit.
func (s *Store) evict() {
	// Deleting a large file is slow, so that part happens outside the lock.
	for _, dir := range s.retire() {
		if err := os.RemoveAll(dir); err != nil {
			slog.Warn("cannot delete an evicted image", "error", err)
		}
	}
}

// retire moves the entries that must go to tmp, and returns their folders.
func (s *Store) retire() (dirs []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	excess := -s.maxBytes
	for _, e := range s.entries {
		excess += e.record.Size
	}
	if excess <= 0 {
		return nil
	}
	oldestFirst := func(a, b *Entry) int { return a.used.Compare(b.used) }
	for _, e := range slices.SortedFunc(maps.Values(s.entries), oldestFirst) {
		if excess <= 0 || e.users > 0 {
			continue
		}
		dir := filepath.Join(s.tmp, fmt.Sprintf("evicted-%s-%d", e.key, time.Now().UnixNano()))
		if err := os.Rename(e.dir(), dir); err != nil && !errors.Is(err, os.ErrNotExist) {
			slog.Warn("cannot evict an image", "error", err)
			continue
		}
		delete(s.entries, e.key)
		excess -= e.record.Size
		dirs = append(dirs, dir)
	}
	return dirs
}

// ErrTooLarge means that one disk alone exceeds the store's limit.
var ErrTooLarge = errors.New("too large")

// Add stores the disk that write produces, or nothing if it fails. The key
// must be a file name that is neither stored nor being added. The caller must
// release the entry.
func (s *Store) Add(key, digest string, config v1.Config, write func(disk *os.File) error) (*Entry, error) {
	staging, err := os.MkdirTemp(s.tmp, "new-")
	if err != nil {
		return nil, err
	}
	e := &Entry{store: s, key: key, users: 1, record: record{Digest: digest, Config: config}}
	if err := e.create(staging, write); err != nil {
		return nil, errors.Join(err, os.RemoveAll(staging))
	}
	s.mu.Lock()
	s.entries[key] = e
	e.touch()
	s.mu.Unlock()
	s.evict()
	return e, nil
}

// DropAlias makes alias lead nowhere.
func (s *Store) DropAlias(alias string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dropAlias(alias)
}

func (s *Store) dropAlias(alias string) error {
	for _, e := range s.entries {
		if i := slices.Index(e.record.Aliases, alias); i >= 0 {
			e.record.Aliases = slices.Delete(e.record.Aliases, i, i+1)
			return e.record.save(e.dir())
		}
	}
	return nil
}
