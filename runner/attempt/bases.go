package attempt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/internal/lock"
)

// Bases holds unpacked snapshots, for as long as a VM runs on them. Forks map the same file, so they share its memory.
type Bases struct {
	dir string

	mu    sync.Mutex
	bases []*base
}

type base struct {
	driver.Base
	ref   snapshot.Ref
	users int // guarded by Bases.mu

	// unpacking guards unpacked.
	unpacking lock.Lock
	unpacked  bool
}

// NewBases keeps them in a folder, and clears what a crash left there.
func NewBases(dir string) (*Bases, error) {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, fmt.Errorf("make a folder for the memory of forks: %w", err)
	}
	return &Bases{dir: dir}, nil
}

// acquire returns a base that a snapshot adds little to. If there is none, it unpacks the snapshot's pages as one.
func (bs *Bases) acquire(ctx context.Context, ref snapshot.Ref, hardware driver.Spec, pages snapshot.Pages) (*base, error) {
	b := bs.choose(ref)
	unlock, err := b.unpacking.Hold(ctx)
	if err == nil {
		defer unlock()
		if !b.unpacked && !slices.Equal(b.ref.Layers, ref.Layers) { // whoever began it has failed, and these pages are newer
			bs.abandon(b)
			return bs.acquire(ctx, ref, hardware, pages)
		} else if !b.unpacked {
			err = b.unpack(hardware, pages)
		}
	}
	if err != nil {
		bs.release(b)
		return nil, err
	}
	return b, nil
}

func (bs *Bases) choose(ref snapshot.Ref) *base {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	for _, b := range slices.Backward(bs.bases) {
		if _, added, builds := ref.Over(b.ref); builds && added <= driver.MaxOverBase {
			b.users++
			return b
		}
	}
	name := filepath.Join(bs.dir, object.Nonce())
	b := &base{Base: driver.Base{Memory: name + ".memory", Disk: name + ".disk"}, ref: ref, users: 1, unpacking: lock.New()}
	bs.bases = append(bs.bases, b)
	return b
}

// abandon is release for a base that nobody else is to choose.
func (bs *Bases) abandon(b *base) {
	bs.mu.Lock()
	bs.bases = slices.DeleteFunc(bs.bases, func(other *base) bool { return other == b })
	bs.mu.Unlock()
	bs.release(b)
}

func (bs *Bases) release(b *base) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if b.users--; b.users == 0 {
		bs.bases = slices.DeleteFunc(bs.bases, func(other *base) bool { return other == b })
		_, _ = os.Remove(b.Memory), os.Remove(b.Disk) // they may never have been made, and the next start clears the folder
	}
}

func (b *base) unpack(hardware driver.Spec, pages snapshot.Pages) error {
	memory, err := createSparse(b.Memory, hardware.RAM())
	if err != nil {
		return err
	}
	disk, err := createSparse(b.Disk, hardware.Disk)
	if err == nil {
		err = snapshot.Unpack(pages, snapshot.Target{WriterAt: memory, Size: hardware.RAM()}, snapshot.Target{WriterAt: disk, Size: hardware.Disk})
		err = errors.Join(err, disk.Close())
	}
	err = errors.Join(err, memory.Close())
	b.unpacked = err == nil
	return err
}

// createSparse makes a file that a jailed monitor can read. Only the folder keeps others out.
func createSparse(name string, size int64) (*os.File, error) {
	file, err := os.Create(name)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(file.Chmod(0o644), file.Truncate(size)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
