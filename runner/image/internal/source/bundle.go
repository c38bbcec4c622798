package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// A bundle is a folder or an archive that holds images, as an OCI layout or as
// `docker save` writes them.
type bundle interface {
	open(name string) (_ io.ReadCloser, size int64, _ error)
}

func readFile(b bundle, name string, want v1.Hash) ([]byte, error) {
	f, _, err := b.open(name)
	if err != nil {
		return nil, err
	}
	defer discard(f)
	data, err := readDocument(f, want)
	if err != nil {
		return nil, fault.Decoding(fmt.Errorf("read %.200q: %w", name, err))
	}
	return data, nil
}

// A selection says which of a bundle's images is wanted.
type selection struct {
	tag string
	pin v1.Hash
	// preferLayout decides for a bundle in both formats, as Docker 25 and later write.
	preferLayout bool
}

func (want selection) from(ctx context.Context, b bundle) (*Image, error) {
	index, indexErr := readFile(b, "index.json", v1.Hash{})
	saved, savedErr := readFile(b, "manifest.json", v1.Hash{})
	switch {
	case indexErr == nil && (want.preferLayout || savedErr != nil):
		return want.fromLayout(ctx, layout{b}, index)
	case savedErr == nil:
		return want.fromSaved(b, saved)
	case !errors.Is(indexErr, fs.ErrNotExist):
		return nil, indexErr
	case !errors.Is(savedErr, fs.ErrNotExist):
		return nil, savedErr
	default:
		return nil, fault.Permanentf("it is neither an OCI layout nor the output of `docker save`: it has no index.json or manifest.json")
	}
}

// withTag returns the items that bear the tag: several if it is one image's
// builds for several platforms. Without a tag, the bundle must hold one image,
// or one that is tagged "latest".
func withTag[T any](items []T, tag string, namesOf func(T) []string) ([]T, error) {
	if len(items) == 0 {
		return nil, fault.Permanentf("it holds no image")
	}
	oneImage := func(items []T) bool {
		return !slices.ContainsFunc(items, func(item T) bool { return !slices.Equal(namesOf(item), namesOf(items[0])) })
	}
	if tag == "" && oneImage(items) {
		return items, nil
	}
	var all []string
	var matches []T
	for _, item := range items {
		all = append(all, namesOf(item)...)
		if slices.ContainsFunc(namesOf(item), func(n string) bool { return hasTag(n, tag) }) {
			matches = append(matches, item)
		}
	}
	switch {
	case len(matches) == 0 && tag != "":
		return nil, fault.Permanentf("not found: it has no image tagged %q (it has %s)", tag, list(all))
	case len(matches) == 0 || !oneImage(matches):
		return nil, fault.Permanentf("it holds several images; add one of %s to the path, after a colon", list(all))
	default:
		return matches, nil
	}
}

// hasTag reports whether a stored name, such as "1.0" or "docker.io/library/app:1.0",
// is what the user means by "1.0" or "app:1.0".
func hasTag(stored, wanted string) bool {
	if wanted == "" {
		wanted = name.DefaultTag
	}
	if stored == wanted {
		return true
	}
	have, err := name.NewTag(stored, name.WithDefaultTag(""))
	if err != nil {
		return false
	}
	want, err := name.NewTag(wanted)
	return have.TagStr() == wanted || err == nil && have.Name() == want.Name()
}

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
