package source

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// A Layer is a blob that holds an uncompressed OCI layer.
type Layer struct {
	Digest string
	Size   int64
}

// WithLayers lays blobs over the image of a source. The caller vouches that they are the owner's.
func WithLayers(base Source, layers []Layer, openBlob BlobOpener) Source {
	if len(layers) == 0 {
		return base
	}
	return layeredSource{base, layers, openBlob}
}

type layeredSource struct {
	Source
	layers   []Layer
	openBlob BlobOpener
}

// rename turns a name of the base, if it has one, into one of this image.
func (s layeredSource) rename(name string) string {
	if name == "" {
		return ""
	}
	return fmt.Sprintf("%s-with-%.16x", name, sha256.Sum256(fmt.Append(nil, s.layers)))
}

func (s layeredSource) Key(ctx context.Context) (string, error) {
	key, err := s.Source.Key(ctx)
	return s.rename(key), err
}

func (s layeredSource) Alias() string { return s.rename(s.Source.Alias()) }

func (s layeredSource) Open(ctx context.Context) (*Image, error) {
	img, err := s.Source.Open(ctx)
	if err != nil {
		return nil, err
	}
	img.Key, img.PinnedAlias = s.rename(img.Key), s.rename(img.PinnedAlias)
	for _, l := range s.layers {
		digest, err := v1.NewHash(l.Digest)
		if err != nil {
			img.Close()
			return nil, fault.Permanentf("invalid layer: %w", err)
		}
		open := func(ctx context.Context) (io.ReadCloser, error) { return s.openBlob(ctx, l.Digest) }
		img.layers = append(img.layers, layer{digest: digest, diffID: digest, size: l.Size, open: open})
	}
	return img, nil
}
