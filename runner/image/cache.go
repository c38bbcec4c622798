package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
	"github.com/rekindle-vm/rekindle/runner/image/internal/source"
	"github.com/rekindle-vm/rekindle/runner/image/internal/store"
)

// defaultMaxBytes is the size limit of a cache whose Config sets none.
const defaultMaxBytes = 32 << 30

// Config describes a cache.
type Config struct {
	// Dir holds the disks. Only one Cache may use it at a time.
	Dir string
	// MaxBytes limits the disks' total size, and so the size of one image.
	// Disks in use stay even when they exceed it together.
	MaxBytes int64
	// LocalDirs are the folders that local images may lie in. "/" allows any.
	LocalDirs []string
	// Registries, if zero, allows pulls from public addresses, with no credentials.
	Registries Registries
	// Peers, if set, may have converted an image already.
	Peers Peers
}

type (
	// Registries says what owners may pull, and with whose credentials.
	Registries = source.Registries
	// A Prefix is a registry, or the repositories at and below a path in one.
	Prefix = source.Prefix
	// A Layer is a blob that holds an uncompressed OCI layer.
	Layer = source.Layer
)

// ParsePrefix reads HOST[:PORT][/PATH].
func ParsePrefix(text string) (Prefix, error) { return source.ParsePrefix(text) }

// A Request names an image.
type Request struct {
	// Owner is who wants it.
	Owner string
	// Ref is a registry reference, oci:PATH[:TAG], docker-archive:PATH[:TAG] or blob:sha256:HEX.
	Ref string
	// Digest, if set, is the Image.Digest that Ref gave earlier. Get returns
	// that image or fails, wherever Ref points now.
	Digest string
	// PublicOnly is for a reference that a guest chose. It is pulled from no private address, unless its registry is shared.
	PublicOnly bool
	// Layers lie over the image, the lowest first, and are opened with OpenBlob. They leave its digest as it is.
	Layers []Layer
	// Progress, if set, is told how many bytes of layers have been fetched. It
	// is called on Get's goroutine, a few times a second, and not for a cached image.
	Progress func(done, total int64)
	// OpenBlob opens the upload that a blob reference names. It is called for
	// a cached image too, as proof that the caller may use it.
	OpenBlob func(ctx context.Context, digest string) (io.ReadCloser, error)
}

// An Image is a root disk that stays in the cache until it is released.
type Image struct {
	// Digest is that of the index or manifest which the reference led to, or
	// the image ID for a Docker archive.
	Digest string
	// Disk is the absolute path of the ext4 file.
	Disk   string
	Config v1.Config

	entry   *store.Entry
	release func()
}

// Sum is the SHA-256 of the disk. The first call for a disk reads all of it.
func (img *Image) Sum() (string, error) { return img.entry.Sum() }

// Release lets the cache evict the disk. It may be called more than once.
func (img *Image) Release() {
	if img.release != nil {
		img.release()
	}
}

// IsPermanent reports whether a failed Get would fail again until someone
// changes the request, the image or the runner's settings.
func IsPermanent(err error) bool { return fault.IsPermanent(err) }

// RetryAfter is how much longer the registry has asked not to be contacted, if that is
// why a Get failed, and otherwise 0.
func RetryAfter(err error) time.Duration {
	if limit, ok := errors.AsType[*source.RateLimitError](err); ok {
		return max(time.Until(limit.Until), time.Millisecond)
	}
	return 0
}

// A Cache fetches images and keeps their disks. It is safe for concurrent use,
// and runs nothing between calls.
type Cache struct {
	store  *store.Store
	host   *source.Host
	peers  Peers
	pulls  pulls
	builds keyedLock
}

// NewCache opens the cache in cfg.Dir, and clears what a crash left there.
func NewCache(cfg Config) (*Cache, error) {
	if cfg.Dir == "" || cfg.MaxBytes < 0 {
		return nil, errors.New("open image cache: it needs a folder, and a size limit that is not negative")
	}
	maxBytes := cmp.Or(cfg.MaxBytes, defaultMaxBytes)
	dirs, err := source.NewDirs(cfg.LocalDirs)
	if err != nil {
		return nil, fmt.Errorf("open image cache: %w", err)
	}
	disks, err := store.Open(cfg.Dir, maxBytes)
	if err != nil {
		return nil, fmt.Errorf("open image cache: %w", err)
	}
	return &Cache{store: disks, peers: cfg.Peers, host: &source.Host{Dirs: dirs, Registries: cfg.Registries, MaxBytes: maxBytes, Scratch: disks.Scratch}}, nil
}

// Get returns the image's disk, fetching it if need be. Callers that want the
// same image share one pull, which goes on while any of them waits.
func (c *Cache) Get(ctx context.Context, req Request) (*Image, error) {
	e, err := c.acquire(ctx, req)
	if err == nil && req.Digest != "" && e.Digest() != req.Digest {
		e.Release()
		err = fault.Permanentf("it is %s, not %s, which the task first ran", e.Digest(), req.Digest)
	}
	if err != nil {
		return nil, fmt.Errorf("get image %.300q: %w", req.Ref, err)
	}
	return imageOf(e), nil
}

// CachedLocal is Get for a local image that is cached, and for any other returns the zero
// Image. It is quick, since it asks no other host and unpacks nothing.
func (c *Cache) CachedLocal(ref string) *Image {
	if source.IsLocal(ref) {
		if src, err := c.host.Parse("", ref, "", false, nil); err == nil {
			if e := c.store.AcquireAlias(src.Alias()); e != nil {
				return imageOf(e)
			}
		}
	}
	return &Image{}
}

func imageOf(e *store.Entry) *Image {
	return &Image{Digest: e.Digest(), Disk: e.Disk(), Config: e.Config(), entry: e, release: sync.OnceFunc(e.Release)}
}

func (c *Cache) acquire(ctx context.Context, req Request) (*store.Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	src, err := c.host.Parse(req.Owner, req.Ref, req.Digest, req.PublicOnly, req.OpenBlob)
	if err != nil {
		return nil, err
	}
	src = source.WithLayers(src, req.Layers, req.OpenBlob)
	key, err := src.Key(ctx)
	if err != nil {
		return nil, err
	}
	if e := c.store.Acquire(key); e != nil {
		return e, nil
	}
	id := pullID{req.Ref, req.Digest, src.Alias(), key, req.PublicOnly}
	return c.pulls.share(ctx, id, req.Progress, func(ctx context.Context, progress *source.Progress) (*store.Entry, error) {
		e, err := c.resolve(ctx, src, progress)
		return e, c.explainSize(err)
	})
}
