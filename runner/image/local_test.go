package image_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

func ref(text string) image.Request { return image.Request{Ref: text} }

func blobPath(layout string, digest v1.Hash) string {
	return filepath.Join(layout, "blobs", digest.Algorithm, digest.Hex)
}

func tempFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

func gzipped(t *testing.T, data []byte) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	must(w.Write(data))
	check(t, w.Close())
	return buf.Bytes()
}

func TestLayoutTags(t *testing.T) {
	c, dir := newCache(t, anyPath), filepath.Join(t.TempDir(), "with:colon")
	path := must(layout.Write(dir, empty.Index))
	add := func(tag string) {
		check(t, path.AppendImage(saying(t, tag), layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})))
	}
	c.wantError(t, ref("oci:"+dir), permanent, "holds no image")
	add("v1")
	c.wantMessage(t, ref("oci:"+dir), "v1")
	add("app:v2")
	c.wantMessage(t, ref("oci:"+dir+":v1"), "v1")
	c.wantMessage(t, ref("oci:"+dir+":v2"), "app:v2")
	c.wantMessage(t, ref("oci:"+dir+":app:v2"), "app:v2")
	c.wantError(t, ref("oci:"+dir), permanent, `add one of "app:v2, v1"`)
	c.wantError(t, ref("oci:"+dir+":v3"), permanent, `no image tagged "v3"`)
	add("latest")
	c.wantMessage(t, ref("oci:"+dir), "latest")
}

func TestArchiveTags(t *testing.T) {
	c, path := newCache(t, anyPath), filepath.Join(t.TempDir(), "images.tar")
	check(t, tarball.MultiWriteToFile(path, map[name.Tag]v1.Image{
		must(name.NewTag("app:1")): saying(t, "app"),
		must(name.NewTag("db:1")):  saying(t, "db"),
	}))
	c.wantMessage(t, ref("docker-archive:"+path+":app:1"), "app")
	c.wantMessage(t, ref("docker-archive:"+path+":library/db:1"), "db")
	c.wantError(t, ref("docker-archive:"+path+":1"), permanent, "several images")
}

func TestArchiveWithARepeatedLayer(t *testing.T) {
	one, two := imagetest.Tar(t, imagetest.File("message", "one")), imagetest.Tar(t, imagetest.File("message", "two"))
	archive := func(layers string) image.Request {
		return ref("docker-archive:" + tempFile(t, imagetest.Tar(t,
			imagetest.File("config.json", string(must(imagetest.Build(t, v1.Config{}, one, two, one).RawConfigFile()))),
			imagetest.File("1/layer.tar", string(one)),
			imagetest.File("2/layer.tar", string(two)),
			imagetest.Symlink("3/layer.tar", "../1/layer.tar"),
			imagetest.Symlink("loop", "loop"),
			imagetest.File("manifest.json", fmt.Sprintf(`[{"Config": "config.json", "Layers": [%s]}]`, layers)),
		)))
	}
	c := newCache(t, anyPath)
	c.wantError(t, archive(`"1/layer.tar"`), permanent, "its configuration lists 3")
	c.wantError(t, archive(`"1/layer.tar", "2/layer.tar", "loop"`), permanent, "layer 3 of 3")
	c.wantMessage(t, archive(`"1/layer.tar", "2/layer.tar", "3/layer.tar"`), "one")
}

func TestCachedLocalImagesAreNotReread(t *testing.T) {
	c, img := newCache(t, anyPath), saying(t, "hello")
	dir := imagetest.Layout(t, img)
	c.wantMessage(t, ref("oci:"+dir), "hello")
	check(t, os.Remove(blobPath(dir, firstLayer(img))))
	c.wantMessage(t, ref("oci:"+dir), "hello")

	archive := ref("docker-archive:" + tempFile(t, gzipped(t, must(os.ReadFile(imagetest.Archive(t, img))))))
	c.wantMessage(t, archive, "hello")
	c = newCache(t, c.config)
	check(t, os.Remove(filepath.Join(c.config.Dir, "tmp"))) // without it nothing can be decompressed
	c.wantMessage(t, archive, "hello")
}

func TestLocalImageChanges(t *testing.T) {
	for scheme, write := range map[string]func(testing.TB, v1.Image) string{"oci:": imagetest.Layout, "docker-archive:": imagetest.Archive} {
		c, path := newCache(t, anyPath), write(t, saying(t, "old"))
		pinned := ref(scheme + path)
		pinned.Digest = c.wantMessage(t, pinned, "old").Digest
		newCache(t, anyPath).wantMessage(t, pinned, "old")

		replacement := write(t, saying(t, "new"))
		check(t, os.RemoveAll(path))
		c.wantMessage(t, pinned, "old")
		c.wantError(t, ref(scheme+path), permanent, "not found")

		check(t, os.Rename(replacement, path))
		c.wantMessage(t, ref(scheme+path), "new")
		c.wantMessage(t, pinned, "old")
		newCache(t, anyPath).wantError(t, pinned, permanent, "no longer holds "+pinned.Digest)
	}
}

func TestCorruptLocalImages(t *testing.T) {
	c, img := newCache(t, anyPath), saying(t, "hello")
	for _, blob := range []v1.Hash{must(img.Digest()), must(img.ConfigName()), firstLayer(img)} {
		dir := imagetest.Layout(t, img)
		path := blobPath(dir, blob)
		check(t, os.WriteFile(path, append(must(os.ReadFile(path)), '\n'), 0o600))
		c.wantError(t, ref("oci:"+dir), permanent, "corrupt data")
		check(t, os.Remove(path))
		c.wantError(t, ref("oci:"+dir), permanent, "no such file")
		check(t, syscall.Mkfifo(path, 0o600))
		c.wantError(t, ref("oci:"+dir), permanent, "neither a file nor a folder")
	}
	archive := must(os.ReadFile(imagetest.Archive(t, img)))
	for _, damaged := range []struct {
		data  []byte
		cause string
	}{
		{bytes.Replace(archive, []byte("hello"), []byte("jello"), 1), "corrupt data"},
		{bytes.Replace(archive, []byte(`"cat"`), []byte(`"cut"`), 1), "corrupt data"},
		{archive[:len(archive)/2], "not a whole tar archive"},
		{gzipped(t, archive)[:100], "unexpected EOF"},
		{imagetest.Tar(t, imagetest.File("bin/sh", "")), "no index.json or manifest.json"},
		{imagetest.Tar(t, imagetest.File("manifest.json", "{")), "malformed manifest.json"},
	} {
		c.wantError(t, ref("docker-archive:"+tempFile(t, damaged.data)), permanent, damaged.cause)
	}
}

func TestLocalDirs(t *testing.T) {
	img := saying(t, "hello")
	outside := imagetest.Layout(t, img)
	allowed := outside[:len(outside)-1] // a prefix of the other's name, but not its parent
	check(t, os.CopyFS(allowed+"/app", os.DirFS(outside)))
	check(t, os.CopyFS(allowed+"/hostile", os.DirFS(outside)))
	check(t, os.Remove(blobPath(allowed+"/hostile", firstLayer(img))))
	for link, target := range map[string]string{
		allowed + "/current":  allowed + "/app",
		allowed + "/absolute": outside,
		allowed + "/relative": "../" + filepath.Base(outside),
		allowed + "/dangling": outside + "/missing",

		blobPath(allowed+"/hostile", firstLayer(img)): blobPath(outside, firstLayer(img)),
	} {
		check(t, os.Symlink(target, link))
	}

	c := newCache(t, image.Config{LocalDirs: []string{allowed}})
	const refusal = "outside the folders that this runner reads"
	answers := map[string]bool{}
	for _, path := range []string{
		outside, outside + "/missing", outside + ":latest", allowed + "/../" + filepath.Base(outside),
		allowed + "/absolute", allowed + "/absolute/missing", allowed + "/relative", allowed + "/dangling",
	} {
		text := c.wantError(t, ref("oci:"+path), permanent, refusal)
		answers[strings.Replace(text, path, "", 1)] = true
	}
	if len(answers) != 1 {
		t.Errorf("the refusals differ: %v", answers)
	}
	c.wantError(t, ref("oci:"+allowed+"/hostile"), permanent, refusal)
	check(t, os.WriteFile(allowed+"/hostile/index.json", []byte(`{"manifests": [{"digest": "sha256:../../../x"}]}`), 0o600))
	c.wantError(t, ref("oci:"+allowed+"/hostile"), permanent, "malformed index.json")
	c.wantError(t, ref("oci:"+allowed+"/missing"), permanent, "not found")

	digest := c.wantMessage(t, ref("oci:"+allowed+"/current"), "hello").Digest
	c.wantError(t, image.Request{Ref: "oci:" + outside, Digest: digest}, permanent, refusal)
	newCache(t, image.Config{}).wantError(t, ref("oci:"+allowed+"/app"), permanent, refusal)
}

func TestPeekKnowsOnlyWhatGetWouldGive(t *testing.T) {
	c, dir := newCache(t, anyPath), imagetest.Layout(t, saying(t, "old"))
	wantPeek := func(when, want string) {
		t.Helper()
		got := c.CachedLocal("oci:" + dir)
		if got.Release(); got.Digest != want {
			t.Errorf("%s: got %q, want %q", when, got.Digest, want)
		}
	}
	wantPeek("before the first use", "")
	wantPeek("after it", c.wantMessage(t, ref("oci:"+dir), "old").Digest)
	check(t, must(layout.Write(dir, empty.Index)).AppendImage(saying(t, "new")))
	wantPeek("once the layout has changed", "")
	wantPeek("after the next use", c.wantMessage(t, ref("oci:"+dir), "new").Digest)
}
