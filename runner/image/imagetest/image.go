// Package imagetest makes real images, and local registries to serve them, for tests.
package imagetest

import (
	"archive/tar"
	"bytes"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// An Entry is a member of a layer. Tar fills in the header's size.
type Entry struct {
	tar.Header
	Body string
}

// File is a regular file with mode 0644.
func File(path, body string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: path, Mode: 0o644}, body}
}

// Executable is a regular file with mode 0755.
func Executable(path, body string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: path, Mode: 0o755}, body}
}

// Dir is a folder with mode 0755.
func Dir(path string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: path, Mode: 0o755}}
}

// Symlink is a symbolic link.
func Symlink(path, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: path, Linkname: target, Mode: 0o777}}
}

// HardLink is a further name for an earlier entry.
func HardLink(path, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: path, Linkname: target}}
}

// Tar returns an uncompressed layer.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		e.Size = int64(len(e.Body))
		check(t, w.WriteHeader(&e.Header))
		_, err := w.Write([]byte(e.Body))
		check(t, err)
	}
	check(t, w.Close())
	return buf.Bytes()
}

// Build returns an image for this platform from tars, the lowest first. They
// stay uncompressed, which keeps large images quick.
func Build(t testing.TB, config v1.Config, tars ...[]byte) v1.Image {
	t.Helper()
	var layers []v1.Layer
	for _, data := range tars {
		layers = append(layers, static.NewLayer(data, types.OCIUncompressedLayer))
	}
	return BuildLayers(t, config, layers...)
}

// BuildLayers is like Build, for layers in any form.
func BuildLayers(t testing.TB, config v1.Config, layers ...v1.Layer) v1.Image {
	t.Helper()
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	check(t, err)
	img, err := mutate.AppendLayers(base, layers...)
	check(t, err)
	return img
}

// Layout writes an OCI layout in which the image is tagged "latest", and
// returns its path, for use after "oci:".
func Layout(t testing.TB, img v1.Image) string {
	t.Helper()
	path, err := layout.Write(t.TempDir(), empty.Index)
	check(t, err)
	check(t, path.AppendImage(img, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "latest"})))
	return string(path)
}

// Archive writes the image as `docker save test:latest` would, and returns the
// file's path, for use after "docker-archive:" or to upload.
func Archive(t testing.TB, img v1.Image) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "image.tar")
	check(t, tarball.WriteToFile(path, name.MustParseReference("test:latest"), img))
	return path
}

// Digest returns the digest of the image's manifest.
func Digest(t testing.TB, img v1.Image) string {
	t.Helper()
	digest, err := img.Digest()
	check(t, err)
	return digest.String()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
