package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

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
