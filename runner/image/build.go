package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
	"github.com/rekindle-vm/rekindle/runner/image/internal/rootfs"
	"github.com/rekindle-vm/rekindle/runner/image/internal/source"
	"github.com/rekindle-vm/rekindle/runner/image/internal/store"
	"github.com/rekindle-vm/rekindle/schemas"
)

// resolve returns the disk of the image that src leads to now.
func (c *Cache) resolve(ctx context.Context, src source.Source, progress *source.Progress) (*store.Entry, error) {
	alias := src.Alias()
	if e := c.store.AcquireAlias(alias); e != nil {
		if src.Unchanged(ctx, e.Digest()) {
			return e, nil
		}
		e.Release()
	}
	e, err := c.fetch(ctx, src, alias, progress)
	if RetryAfter(err) > 0 {
		// The alias is known to be outdated. Until the rate limit ends, Unchanged could not
		// reach the registry, and would report it as current.
		err = errors.Join(err, c.store.DropAlias(alias))
	}
	return e, err
}

// fetch opens src, gets its disk, and remembers that under the alias.
func (c *Cache) fetch(ctx context.Context, src source.Source, alias string, progress *source.Progress) (*store.Entry, error) {
	img, err := src.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer img.Close()
	e, err := c.diskOf(ctx, img, progress)
	if err != nil {
		return nil, err
	}
	for _, alias := range []string{alias, img.PinnedAlias} {
		if alias == "" {
			continue
		}
		if err := e.SetAlias(alias); err != nil {
			e.Release()
			return nil, fmt.Errorf("record the image's name: %w", err)
		}
	}
	return e, nil
}

// diskOf builds an image's disk once, however many names it is wanted under.
func (c *Cache) diskOf(ctx context.Context, img *source.Image, progress *source.Progress) (*store.Entry, error) {
	unlock, err := c.builds.lock(ctx, img.Key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if e := c.store.Acquire(img.Key); e != nil {
		return e, nil
	}
	return c.store.Add(img.Key, img.Digest, img.Config, func(disk *os.File) (err error) {
		if copied, err := c.copyFromPeer(ctx, img, disk, progress); copied || err != nil {
			return err
		}
		scratch, err := c.store.Scratch()
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, scratch.Close()) }()
		tree := rootfs.New(scratch, c.host.MaxBytes)
		if err := img.Unpack(ctx, progress, tree.Apply); err != nil {
			return err
		}
		return fault.Decoding(tree.WriteExt4(ctx, disk))
	})
}

// explainSize gives one message for an image that is too large, whichever step noticed.
func (c *Cache) explainSize(err error) error {
	if errors.Is(err, source.ErrTooLarge) || errors.Is(err, rootfs.ErrTooLarge) || errors.Is(err, store.ErrTooLarge) {
		return fault.Permanentf("it unpacks to more than %v, the size of the runner's image cache; use a smaller image or a larger cache", schemas.Size(c.host.MaxBytes))
	}
	return err
}

// A keyedLock is a mutex for each key, whose waiters can give up.
type keyedLock struct {
	held sync.Map // key to a channel that is closed on unlock
}

func (l *keyedLock) lock(ctx context.Context, key string) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		other, taken := l.held.LoadOrStore(key, mine)
		if !taken {
			return func() {
				l.held.Delete(key)
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
