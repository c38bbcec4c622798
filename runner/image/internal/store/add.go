package store

import (
	"errors"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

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

func (e *Entry) create(staging string, write func(*os.File) error) error {
	disk := filepath.Join(staging, diskFile)
	if err := writeSynced(disk, 0o444, write); err != nil {
		return err
	}
	// A jailed VMM runs as another user, whatever the umask.
	if err := os.Chmod(disk, 0o444); err != nil {
		return err
	}
	info, err := os.Stat(disk)
	if err != nil {
		return err
	}
	if e.record.Size = info.Size(); e.record.Size > e.store.maxBytes {
		return ErrTooLarge
	}
	if err := e.record.save(staging); err != nil {
		return err
	}
	if err := os.RemoveAll(e.dir()); err != nil {
		return err
	}
	return os.Rename(staging, e.dir())
}
