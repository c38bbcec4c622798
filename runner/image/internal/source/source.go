// Package source reads images from registries, local paths and uploads, and
// checks everything that it reads against its digest.
package source

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// ErrTooLarge means that an image unpacks to more than Host.MaxBytes.
var ErrTooLarge = errors.New("too large")

// A Host is what all sources need of the machine that they run on.
type Host struct {
	Dirs       Dirs
	Registries Registries
	MaxBytes   int64                    // the most that one image may download, or unpack to
	Scratch    func() (*os.File, error) // makes a file that vanishes when closed

	limits rateLimits
}

// A BlobOpener opens an upload by its digest.
type BlobOpener func(ctx context.Context, digest string) (io.ReadCloser, error)

// A Source is where one image comes from.
type Source interface {
	// Key is the image's key in the cache if that is known without opening
	// it, else "". It fails if the caller may not use the image.
	Key(ctx context.Context) (string, error)
	// Alias is a name under which to remember what the source led to, or "".
	// Callers who get the same one may use the same images.
	Alias() string
	// Unchanged reports whether an image remembered under the alias is still current.
	Unchanged(ctx context.Context, digest string) bool
	// Open reads the image's description but none of its layers.
	Open(ctx context.Context) (*Image, error)
}

// An Image is an opened image for this platform. Close it after use.
type Image struct {
	Key    string // in the cache
	Digest string
	Config v1.Config
	// PinnedAlias, if set, is the Alias that its source has once Digest is pinned.
	PinnedAlias string
	// Local says that it lies at a path on this host.
	Local bool

	host    *Host
	layers  []layer
	remote  bool // the layers must be downloaded
	cleanup func()
}

// Close frees the files and connections behind the image.
func (img *Image) Close() { img.cleanup() }

// Parse returns the source that ref names for an owner. A pinned digest takes the
// place of its tag. An upload cannot change, and so ignores one.
func (h *Host) Parse(owner, ref, pinned string, publicOnly bool, openBlob BlobOpener) (Source, error) {
	var pin v1.Hash
	if pinned != "" {
		var err error
		if pin, err = v1.NewHash(pinned); err != nil {
			return nil, fault.Permanentf("invalid pinned digest: %w", err)
		}
	}
	switch scheme, rest, _ := strings.Cut(ref, ":"); {
	case IsLocal(ref):
		return h.local(rest, scheme == "oci", pin)
	case scheme == "blob" && strings.HasPrefix(rest, "sha256:"):
		return h.upload(rest, openBlob)
	case scheme == "docker-daemon":
		return nil, fault.Permanentf("a runner cannot read a Docker daemon's images; submit the task with the CLI, which uploads them")
	default:
		return h.registry(owner, ref, pin, publicOnly)
	}
}

// IsLocal reports whether ref names a path on this host.
func IsLocal(ref string) bool {
	return strings.HasPrefix(ref, "oci:") || strings.HasPrefix(ref, "docker-archive:")
}

func isSet(h v1.Hash) bool { return h != v1.Hash{} }

// imageKey is the cache key of an image that every user of the runner may read.
func imageKey(digest v1.Hash) string {
	if !isSet(digest) {
		return ""
	}
	return digest.Algorithm + "-" + digest.Hex
}

func errMoved(pin v1.Hash) error {
	return fault.Permanentf("it no longer holds %s, which the task first ran; restore that image or submit a new task", pin)
}

// discard closes something that was only read, or whose contents no longer matter.
func discard(c io.Closer) { _ = c.Close() }
