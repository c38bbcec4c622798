package attempt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// Bases holds unpacked snapshots, for as long as a VM runs on them. Forks map the same file, so they share its memory.
type Bases struct {
	dir string

	mu sync.Mutex
	// families has the bases of each scope, oldest first.
	families map[checkpoint.Scope][]*base
	// keepers counts the VMs for which the newest base of a scope stays, though none may run on it.
	keepers map[checkpoint.Scope]int
}

type base struct {
	driver.Base
	ref   snapshot.Ref
	users int // guarded by Bases.mu

	// done is closed once its first user has unpacked it, or has failed to.
	done   chan struct{}
	failed bool // guarded by Bases.mu until then
}

// NewBases keeps them in a folder, and clears what a crash left there.
func NewBases(dir string) (*Bases, error) {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, fmt.Errorf("make a folder for the memory of forks: %w", err)
	}
	return &Bases{dir: dir, families: map[checkpoint.Scope][]*base{}, keepers: map[checkpoint.Scope]int{}}, nil
}

// useBase returns the part of the snapshot that the VM can share with forks, if it has any, and the rest.
func (s *Snapshots) useBase(ctx context.Context, cfg vm.Config, state vm.State) (_ *driver.Base, over snapshot.Ref, err error) {
	if !s.hasFamily() {
		return nil, s.stored, nil
	}
	for {
		s.releaseBases()
		b, isNew, release := s.Host.Bases.choose(s.Claim.Entry.Scope(), s.stored)
		if s.releaseBase = release; isNew {
			err = b.unpack(driver.Spec{VCPUs: cfg.VCPUs, Memory: state.Memory, Disk: cfg.Disk}, s.Host.templates.pages(ctx, s.store, s.stored))
			s.Host.Bases.finish(b, err)
		}
		select {
		case <-b.done:
		case <-ctx.Done():
			return nil, over, context.Cause(ctx)
		}
		if isNew || !b.failed { // another's failure may have been its own
			over, _, _ = s.stored.Over(b.ref)
			return &b.Base, over, err
		}
	}
}

// keepBase is for a VM that has been forked. It is likely to be forked again, even if its forks are gone by then.
func (a *Attempt) keepBase() {
	if a.stopKeeping == nil {
		a.stopKeeping = a.Host.Bases.keepNewest(a.Claim.Entry.Scope())
	}
}

func (a *Attempt) releaseBases() {
	for _, release := range []func(){a.releaseBase, a.stopKeeping} {
		if release != nil {
			release()
		}
	}
	a.releaseBase, a.stopKeeping = nil, nil
}

// choose returns a base that a snapshot adds little to. If there is none, the caller is to unpack a new one, and to finish it.
func (bs *Bases) choose(scope checkpoint.Scope, ref snapshot.Ref) (b *base, isNew bool, release func()) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	for _, known := range bs.families[scope] {
		if _, added, builds := ref.Over(known.ref); builds && added <= driver.MaxOverBase && !known.failed {
			b = known
		}
	}
	if isNew = b == nil; isNew {
		name := filepath.Join(bs.dir, object.Nonce())
		b = &base{Base: driver.Base{Memory: name + ".memory", Disk: name + ".disk"}, ref: ref, done: make(chan struct{})}
		bs.families[scope] = append(bs.families[scope], b)
	}
	b.users++
	return b, isNew, func() { bs.change(scope, func() { b.users-- }) }
}

func (bs *Bases) finish(b *base, err error) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	b.failed = err != nil
	close(b.done)
}

func (bs *Bases) keepNewest(scope checkpoint.Scope) (stop func()) {
	bs.change(scope, func() { bs.keepers[scope]++ })
	return func() { bs.change(scope, func() { bs.keepers[scope]-- }) }
}

// change deletes those of a scope's bases that an edit leaves unwanted.
func (bs *Bases) change(scope checkpoint.Scope, edit func()) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	edit()
	var wanted []*base
	for i, b := range bs.families[scope] {
		if b.users > 0 || i == len(bs.families[scope])-1 && bs.keepers[scope] > 0 && !b.failed {
			wanted = append(wanted, b)
		} else {
			_, _ = os.Remove(b.Memory), os.Remove(b.Disk) // they may never have been made, and the next start clears the folder
		}
	}
	if bs.families[scope] = wanted; wanted == nil {
		delete(bs.families, scope)
	}
	if bs.keepers[scope] == 0 {
		delete(bs.keepers, scope)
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
	return errors.Join(err, memory.Close())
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
