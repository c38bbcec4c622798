package source

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

const (
	maxDocument   = 4 << 20 // any that is read into memory
	maxManifest   = 1 << 20 // or index; decoded, one can take sixty times its size
	maxIndexDepth = 4
	maxLayers     = 500

	platform = "linux/" + runtime.GOARCH
)

// content is a repository or a layout: documents and layers by digest.
type content interface {
	manifest(ctx context.Context, digest v1.Hash) ([]byte, error) // verified
	config(ctx context.Context, digest v1.Hash) ([]byte, error)   // verified
	blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
}

// A document is an index or a manifest. Its fields tell which, since media
// types are optional.
type document struct {
	SchemaVersion int             `json:"schemaVersion"`
	Manifests     []v1.Descriptor `json:"manifests"`
	Config        v1.Descriptor   `json:"config"`
	Layers        []v1.Descriptor `json:"layers"`
}

var errHugeManifest = fault.Permanentf("its manifest or index is larger than %d MiB", maxManifest>>20)

func decodeManifest[T any](what string, data []byte) (v T, err error) {
	if len(data) > maxManifest {
		return v, errHugeManifest
	}
	return decode[T](what, data)
}

func decode[T any](what string, data []byte) (v T, err error) {
	if err := json.Unmarshal(data, &v); err != nil {
		return v, fault.Permanentf("malformed %s: %w", what, err)
	}
	return v, nil
}

// describe follows the index or manifest in data to this platform's image.
func describe(ctx context.Context, c content, digest v1.Hash, data []byte) (*Image, error) {
	for range maxIndexDepth {
		doc, err := decodeManifest[document]("manifest", data)
		if err != nil {
			return nil, err
		}
		if doc.Manifests == nil {
			return describeManifest(ctx, c, digest, doc)
		}
		build, err := choosePlatform(doc.Manifests)
		if err != nil {
			return nil, err
		}
		if data, err = c.manifest(ctx, build.Digest); err != nil {
			return nil, fmt.Errorf("read the manifest for %s: %w", platform, err)
		}
	}
	return nil, fault.Permanentf("indexes are nested more than %d deep", maxIndexDepth-1)
}

func describeManifest(ctx context.Context, c content, digest v1.Hash, m document) (*Image, error) {
	switch kind := m.Config.MediaType; {
	case m.SchemaVersion == 1:
		return nil, fault.Permanentf("it has an obsolete schema 1 manifest; push it again with a current tool")
	case !isSet(m.Config.Digest):
		return nil, fault.Permanentf("malformed manifest: it names no configuration")
	case kind != "" && kind != types.OCIConfigJSON && kind != types.DockerConfigJSON:
		return nil, fault.Permanentf("it is not a container image but a %.100q", kind)
	}
	config, err := c.config(ctx, m.Config.Digest)
	if err != nil {
		return nil, fmt.Errorf("read configuration: %w", err)
	}
	layers := make([]layer, len(m.Layers))
	for i, d := range m.Layers {
		if !isSet(d.Digest) || d.Size < 0 {
			return nil, fault.Permanentf("malformed manifest: layer %d lacks a digest or size", i+1)
		}
		open := func(ctx context.Context) (io.ReadCloser, error) { return c.blob(ctx, d.Digest) }
		layers[i] = layer{digest: d.Digest, size: d.Size, open: open}
	}
	return newImage(digest, config, layers)
}

// configFile is the part of an image's configuration that matters here.
// Ignoring the rest tolerates images whose history or dates are malformed.
type configFile struct {
	v1.Platform
	Config v1.Config `json:"config"`
	RootFS v1.RootFS `json:"rootfs"`
}

func newImage(digest v1.Hash, config []byte, layers []layer) (*Image, error) {
	file, err := decode[configFile]("configuration", config)
	switch {
	case err != nil:
		return nil, err
	case !matchesPlatform(&file.Platform):
		return nil, errNoBuild([]string{file.OS + "/" + file.Architecture})
	case len(layers) > maxLayers:
		return nil, fault.Permanentf("it has %d layers; the limit is %d", len(layers), maxLayers)
	case len(file.RootFS.DiffIDs) != len(layers):
		return nil, fault.Permanentf("it has %d layers but its configuration lists %d", len(layers), len(file.RootFS.DiffIDs))
	}
	for i, id := range file.RootFS.DiffIDs {
		layers[i].diffID = id
	}
	return &Image{Key: imageKey(digest), Digest: digest.String(), Config: file.Config, layers: layers}, nil
}

// matchesPlatform accepts a platform that is not stated, as Docker does.
func matchesPlatform(p *v1.Platform) bool {
	return p == nil || (p.OS == "" || p.OS == "linux") && (p.Architecture == "" || p.Architecture == runtime.GOARCH)
}

// choosePlatform prefers a build for this platform's baseline processor, then
// one for a later variant, then one that states no platform.
func choosePlatform(builds []v1.Descriptor) (v1.Descriptor, error) {
	var usable []v1.Descriptor
	var others []string
	for _, d := range builds {
		if matchesPlatform(d.Platform) && isSet(d.Digest) {
			usable = append(usable, d)
		} else if d.Platform != nil && d.Platform.OS != "unknown" { // "unknown" marks attestations
			others = append(others, d.Platform.String())
		}
	}
	if len(usable) == 0 {
		return v1.Descriptor{}, errNoBuild(others)
	}
	return slices.MinFunc(usable, func(a, b v1.Descriptor) int {
		return strings.Compare(variantOrder(a.Platform), variantOrder(b.Platform))
	}), nil
}

func variantOrder(p *v1.Platform) string {
	if p == nil {
		return "~" // after "", "v2", "v3" and so on
	}
	return p.Variant
}

func errNoBuild(others []string) error {
	return fault.Permanentf("it has no build for %s (it has %s); build it with --platform %[1]s", platform, list(others))
}

// list names a few of the items, which come from the image, for a message.
func list(items []string) string {
	if len(items) == 0 {
		return "none"
	}
	return fmt.Sprintf("%.300q", strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ", "))
}
