package image

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/rekindle-vm/rekindle/runner/image/internal/source"
)

// Peers are the caches of other runners.
type Peers interface {
	// Open reads the disk that one of them has under a key.
	Open(ctx context.Context, key string) (disk io.ReadCloser, size int64, _ error)
}

// minCopied is the size of layers below which converting an image is as quick as asking around.
const minCopied = 16 << 20

// OpenDisk opens a cached disk, for a peer.
func (c *Cache) OpenDisk(key string) (*os.File, error) {
	e := c.store.Acquire(key)
	if e == nil {
		return nil, fs.ErrNotExist
	}
	defer e.Release()
	return os.Open(e.Disk())
}

// copyFromPeer reports whether it has filled the disk, and otherwise leaves that empty.
// Whoever could open the image may have its disk, as within one cache. A path on this
// host proves nothing to another, so a local image is never copied.
func (c *Cache) copyFromPeer(ctx context.Context, img *source.Image, disk *os.File, progress *source.Progress) (copied bool, _ error) {
	if c.peers == nil || img.Local || img.Size() < minCopied {
		return false, nil
	}
	theirs, size, err := c.peers.Open(ctx, img.Key)
	if err != nil {
		return false, ctx.Err()
	}
	defer theirs.Close() //nolint:errcheck // It is only read.
	if size > c.host.MaxBytes {
		return false, source.ErrTooLarge
	}
	progress.Total.Store(size)
	if _, err := io.CopyN(disk, progress.Count(theirs), size); err == nil {
		return true, nil
	}
	progress.Done.Store(0)
	_, err = disk.Seek(0, io.SeekStart)
	return false, errors.Join(err, disk.Truncate(0), ctx.Err())
}
