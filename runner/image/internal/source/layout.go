package source

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// A layout is a bundle read as an OCI image layout.
type layout struct{ bundle }

// blobPath cannot leave the layout, since parsing a digest allows only known
// algorithms and hexadecimal digits.
func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func (l layout) manifest(_ context.Context, digest v1.Hash) ([]byte, error) {
	return readFile(l, blobPath(digest), digest)
}

func (l layout) config(ctx context.Context, digest v1.Hash) ([]byte, error) {
	return l.manifest(ctx, digest)
}

func (l layout) blob(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	f, _, err := l.open(blobPath(digest))
	return f, err
}

func (want selection) fromLayout(ctx context.Context, l layout, index []byte) (img *Image, err error) {
	digest := want.pin
	if !isSet(digest) {
		if digest, err = findInIndex(index, want.tag); err != nil {
			return nil, err
		}
	}
	data, err := l.manifest(ctx, digest)
	if isSet(want.pin) && errors.Is(err, fs.ErrNotExist) {
		return nil, errMoved(want.pin)
	}
	if err != nil {
		return nil, err
	}
	return describe(ctx, l, digest, data)
}

func findInIndex(index []byte, tag string) (v1.Hash, error) {
	doc, err := decodeManifest[document]("index.json", index)
	if err != nil {
		return v1.Hash{}, err
	}
	builds, err := withTag(doc.Manifests, tag, func(d v1.Descriptor) (names []string) {
		for _, key := range []string{"org.opencontainers.image.ref.name", "io.containerd.image.name"} {
			if name := d.Annotations[key]; name != "" {
				names = append(names, name)
			}
		}
		return names
	})
	if err != nil {
		return v1.Hash{}, err
	}
	build, err := choosePlatform(builds)
	return build.Digest, err
}
