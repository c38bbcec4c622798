package store

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	diskFile   = "disk.ext4"
	recordFile = "image.json" // its modification time is the entry's last use

	maxAliases = 100
)

// An Entry is a cached disk. It is not evicted while anyone holds it.
type Entry struct {
	store *Store
	key   string

	// The store's mutex guards these, but for the record's unchanging fields.
	record record
	users  int
	used   time.Time

	summing sync.Mutex
}

type record struct {
	Digest  string    `json:"digest"`
	Config  v1.Config `json:"config"`
	Size    int64     `json:"size"`
	Sum     string    `json:"sha256,omitempty"`
	Aliases []string  `json:"aliases,omitempty"`
}

// Digest identifies the image that the disk was made from.
func (e *Entry) Digest() string { return e.record.Digest }

// Config returns the caller's own copy of the image's configuration.
func (e *Entry) Config() v1.Config { return *e.record.Config.DeepCopy() }

// Disk is the absolute path of the ext4 file.
func (e *Entry) Disk() string { return filepath.Join(e.dir(), diskFile) }

// Sum is the SHA-256 of the disk. It is worked out when it is first needed, and then kept.
func (e *Entry) Sum() (string, error) {
	e.summing.Lock()
	defer e.summing.Unlock()
	if e.record.Sum != "" {
		return e.record.Sum, nil
	}
	disk, err := os.Open(e.Disk())
	if err != nil {
		return "", err
	}
	defer disk.Close() //nolint:errcheck // It was only read.
	sum, _, err := v1.SHA256(disk)
	if err != nil {
		return "", err
	}
	e.store.mu.Lock()
	defer e.store.mu.Unlock()
	e.record.Sum = sum.Hex
	_ = e.record.save(e.dir()) // A failure costs another reading after a restart.
	return sum.Hex, nil
}

// Hold adds a hold to an entry that is already held.
func (e *Entry) Hold() {
	e.store.mu.Lock()
	defer e.store.mu.Unlock()
	e.users++
}

// Release gives up one hold.
func (e *Entry) Release() {
	e.store.mu.Lock()
	e.users--
	e.touch()
	e.store.mu.Unlock()
	e.store.evict()
}

// SetAlias makes alias lead to this entry and no other, until it is evicted.
func (e *Entry) SetAlias(alias string) error {
	e.store.mu.Lock()
	defer e.store.mu.Unlock()
	if slices.Contains(e.record.Aliases, alias) {
		return nil
	}
	if err := e.store.dropAlias(alias); err != nil {
		return err
	}
	aliases := append(e.record.Aliases, alias)
	e.record.Aliases = aliases[max(len(aliases)-maxAliases, 0):]
	return e.record.save(e.dir())
}

func (e *Entry) dir() string { return filepath.Join(e.store.dir, e.key) }

// intact notices a disk that someone deleted or cut short.
func (e *Entry) intact() bool {
	info, err := os.Stat(e.Disk())
	return err == nil && info.Size() == e.record.Size
}

func (e *Entry) touch() {
	if e.used = time.Now(); e.store.newest == e {
		return
	}
	e.store.newest = e
	// A failure only affects the order of eviction after a restart.
	_ = os.Chtimes(filepath.Join(e.dir(), recordFile), e.used, e.used)
}

func (e *Entry) load() error {
	path := filepath.Join(e.dir(), recordFile)
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	e.used = info.ModTime()
	return json.Unmarshal(data, &e.record)
}

func (r *record) save(dir string) error {
	path := filepath.Join(dir, recordFile)
	err := writeSynced(path+".new", 0o600, func(f *os.File) error { return json.NewEncoder(f).Encode(r) })
	if err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func writeSynced(path string, mode os.FileMode, write func(*os.File) error) error {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	if err = write(f); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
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
