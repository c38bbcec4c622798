package source

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// maxSavedImages bounds how many configurations one lookup reads.
const maxSavedImages = 256

// A savedImage is an entry of the manifest.json that `docker save` writes. That
// format has no manifest to take a digest of, so the configuration's stands in:
// it is Docker's image ID, and covers the layers through their diff IDs.
type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func (want selection) fromSaved(b bundle, manifest []byte) (*Image, error) {
	images, err := decodeManifest[[]savedImage]("manifest.json", manifest)
	if err != nil {
		return nil, err
	}
	if len(images) > maxSavedImages {
		return nil, fault.Permanentf("it holds %d images; the limit is %d", len(images), maxSavedImages)
	}
	if isSet(want.pin) {
		return pinnedSaved(b, images, want.pin)
	}
	if images, err = withTag(images, want.tag, func(s savedImage) []string { return s.RepoTags }); err != nil {
		return nil, err
	}
	for _, saved := range images { // one image's builds, of which one may run here
		var img *Image
		if img, err = saved.open(b); err == nil {
			return img, nil
		}
	}
	return nil, err
}

func pinnedSaved(b bundle, images []savedImage, pin v1.Hash) (*Image, error) {
	for _, saved := range images {
		if _, digest, err := saved.config(b); err == nil && digest == pin {
			return saved.open(b)
		}
	}
	return nil, errMoved(pin)
}

func (s savedImage) config(b bundle) ([]byte, v1.Hash, error) {
	// The file is named HEX.json, sha256:HEX or blobs/sha256/HEX after its digest.
	// Under another name there is nothing to check it against.
	hex := strings.TrimPrefix(strings.TrimSuffix(path.Base(s.Config), ".json"), "sha256:")
	named, err := v1.NewHash("sha256:" + hex)
	if err != nil {
		named = v1.Hash{}
	}
	data, err := readFile(b, s.Config, named)
	if err != nil {
		return nil, v1.Hash{}, fmt.Errorf("read configuration: %w", err)
	}
	digest, _, err := v1.SHA256(bytes.NewReader(data))
	return data, digest, err
}

func (s savedImage) open(b bundle) (*Image, error) {
	config, digest, err := s.config(b)
	if err != nil {
		return nil, err
	}
	img, err := newImage(digest, config, make([]layer, len(s.Layers)))
	if err != nil {
		return nil, err
	}
	for i, name := range s.Layers {
		f, size, err := b.open(name)
		if err != nil {
			return nil, img.layerError(i, err)
		}
		discard(f)
		img.layers[i].size = size
		img.layers[i].open = func(context.Context) (io.ReadCloser, error) {
			f, _, err := b.open(name)
			return f, err
		}
	}
	return img, nil
}
