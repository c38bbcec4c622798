package image_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

func compressed(data []byte, how compression.Compression) v1.Layer {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return must(tarball.LayerFromOpener(open, tarball.WithCompression(how), tarball.WithCompressedCaching))
}

func TestPull(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{})
	var layers []v1.Layer
	var size int64
	for i, how := range slices.Repeat([]compression.Compression{compression.GZip, compression.ZStd}, 3) {
		layers = append(layers, compressed(imagetest.Tar(t, imagetest.File("message", fmt.Sprint("layer ", i))), how))
		size += must(layers[i].Size())
	}
	pushed := imagetest.BuildLayers(t, v1.Config{User: "app"}, layers...)
	req := reg.push(t, "team/app:1", pushed)
	var last [2]int64
	req.Progress = func(done, total int64) { last = [2]int64{done, total} }

	img := c.wantMessage(t, req, "layer 5")
	if img.Digest != imagetest.Digest(t, pushed) || img.Config.User != "app" {
		t.Errorf("got digest %s and user %q", img.Digest, img.Config.User)
	}
	if last != [2]int64{size, size} {
		t.Errorf("the last progress was %v, want all of %d bytes", last, size)
	}
	if mode := must(os.Stat(img.Disk)).Mode(); mode != 0o444 {
		t.Errorf("the disk's mode is %v", mode)
	}
}

func TestPrivateRegistry(t *testing.T) {
	reg := imagetest.StartPrivateRegistry(t)
	req := image.Request{Ref: reg.Push(t, "team/app:1", saying(t, "private"))}
	singleUser := image.Config{Registries: image.Registries{SingleUser: true}}

	t.Run("no credentials", func(t *testing.T) {
		newCache(t, singleUser).wantError(t, req, permanent, "docker login "+reg.Host)
	})
	t.Run("wrong password", func(t *testing.T) {
		c := newCache(t, singleUser)
		login(t, fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": "wrong"}}}`, reg.Host, imagetest.User))
		c.wantError(t, req, permanent, "access denied")
	})
	t.Run("credential file", func(t *testing.T) {
		c := newCache(t, singleUser)
		t.Setenv("DOCKER_CONFIG", reg.DockerConfig(t))
		c.wantMessage(t, req, "private")
		c.wantError(t, image.Request{Ref: reg.Host + "/team/app:2"}, permanent, "not found")
	})
	t.Run("credential helper", func(t *testing.T) {
		c, bin := newCache(t, singleUser), t.TempDir()
		login(t, fmt.Sprintf(`{"credHelpers": {%q: "test"}}`, reg.Host))
		c.wantError(t, req, transient, "docker-credential-test")

		script := fmt.Sprintf("#!/bin/sh\necho '{\"Username\": %q, \"Secret\": %q}'\n", imagetest.User, imagetest.Password)
		check(t, os.WriteFile(filepath.Join(bin, "docker-credential-test"), []byte(script), 0o755))
		t.Setenv("PATH", bin)
		c.wantMessage(t, req, "private")
	})
}

func TestPlatforms(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{})
	indexOf := func(platforms ...string) v1.ImageIndex {
		var index v1.ImageIndex = empty.Index
		for _, p := range platforms {
			build := mutate.IndexAddendum{Add: saying(t, p), Descriptor: v1.Descriptor{Platform: must(v1.ParsePlatform(p))}}
			index = mutate.AppendManifests(index, build)
		}
		return index
	}
	here := "linux/" + runtime.GOARCH

	index := indexOf("unknown/unknown", "windows/"+runtime.GOARCH, here+"/v3", here, "linux/s390x")
	if img := c.wantMessage(t, reg.push(t, "app:multi", index), here); img.Digest != must(index.Digest()).String() {
		t.Errorf("got digest %s, want the index's", img.Digest)
	}
	c.wantError(t, reg.push(t, "app:other", indexOf("linux/s390x", "unknown/unknown")), permanent, "no build for "+here+` (it has "linux/s390x")`)

	single := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "s390x"}))
	c.wantError(t, reg.push(t, "app:single", single), permanent, "no build for "+here)
	chart := mutate.ConfigMediaType(saying(t, ""), "application/vnd.cncf.helm.config.v1+json")
	c.wantError(t, reg.push(t, "app:chart", chart), permanent, "not a container image")
}

func TestBadReferences(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, anyPath)
	for _, ref := range []string{
		reg.host + "/Upper", reg.host + "/a b", reg.host + "/app:", reg.host + "/app@sha256:short", reg.host + "/a/../b",
		"http://" + reg.host + "/app", "oci:", "docker-archive::tag", "blob:sha256:../x",
	} {
		c.wantError(t, image.Request{Ref: ref}, permanent, "invalid reference")
	}
	c.wantError(t, image.Request{Ref: reg.host + "/app", Digest: "../x"}, permanent, "invalid pinned digest")
}

func TestRegistryErrors(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{})
	req := reg.push(t, "app:1", saying(t, "hello"))
	for status, isPermanent := range map[int]bool{400: permanent, 403: permanent, 408: transient, 503: transient} {
		reg.replace("/manifests/", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "internal page", status) })
		if text := c.wantError(t, req, isPermanent, strconv.Itoa(status)); strings.Contains(text, "internal page") {
			t.Errorf("the error repeats the reply's body: %s", text)
		}
	}
	reg.replace("/manifests/", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 2<<20)) })
	c.wantError(t, req, permanent, "manifest or index is larger")
	reg.Close()
	c.wantError(t, req, transient, "connection refused")
}

func TestLayerBehindARedirect(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{})
	message := strings.Repeat("x", 2<<20)
	img := saying(t, message)
	req := reg.push(t, "app:1", img)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(imagetest.Tar(t, imagetest.File("message", message)))
	}))
	defer storage.Close()
	reg.replace(firstLayer(img).Hex, http.RedirectHandler(storage.URL+"/object", http.StatusTemporaryRedirect).ServeHTTP)
	c.wantMessage(t, req, message)
}

func TestDamagedPullsAreNotCached(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{})
	img := saying(t, "hello")
	req := reg.push(t, "app:1", img)
	layer := imagetest.Tar(t, imagetest.File("message", "hello"))
	serve := func(data []byte, length int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(length))
			_, _ = w.Write(data)
		}
	}
	for _, handler := range []http.HandlerFunc{
		serve(layer[:1024], len(layer)), // cut off
		serve(layer[:1024], 1024),       // cut off where a tar may end
		serve(bytes.Replace(layer, []byte("hello"), []byte("jello"), 1), len(layer)),
		serve(slices.Concat(layer, layer), 2*len(layer)),
	} {
		reg.replace(firstLayer(img).Hex, handler)
		c.wantError(t, req, transient, "layer 1 of 1")
	}
	config := bytes.Replace(must(img.RawConfigFile()), []byte("cat"), []byte("rm "), 1)
	reg.replace(must(img.ConfigName()).Hex, serve(config, len(config)))
	c.wantError(t, req, transient, "read configuration")

	reg.heal()
	c.wantMessage(t, req, "hello")
}

type wrongDiffID struct{ v1.Layer }

func (wrongDiffID) DiffID() (v1.Hash, error) { return v1.NewHash("sha256:" + strings.Repeat("0", 64)) }

func TestBrokenImages(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{MaxBytes: 1 << 20})
	zeros := make([]byte, 2<<20)
	for _, broken := range []struct {
		img   v1.Image
		cause string
	}{
		{imagetest.Build(t, v1.Config{}, bytes.Repeat([]byte("junk"), 512)), "invalid tar header"},
		{imagetest.BuildLayers(t, v1.Config{}, wrongDiffID{compressed(imagetest.Tar(t), compression.GZip)}), "corrupt data"},
		{saying(t, string(zeros)), "more than 1 MiB"},
		{imagetest.BuildLayers(t, v1.Config{}, compressed(imagetest.Tar(t, imagetest.File("f", string(zeros))), compression.ZStd)), "more than 1 MiB"},
		{imagetest.BuildLayers(t, v1.Config{}, compressed(zeros, compression.GZip)), "more than 1 MiB"}, // all past the end marker
	} {
		c.wantError(t, reg.push(t, "app:1", broken.img), permanent, broken.cause)
	}
}
