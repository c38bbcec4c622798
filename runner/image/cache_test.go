package image_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

// startGet returns once the call has joined a pull, with a channel for its outcome.
func (c cache) startGet(ctx context.Context, req image.Request) <-chan error {
	joined, outcome := make(chan struct{}), make(chan error, 1)
	join := sync.OnceFunc(func() { close(joined) })
	req.Progress = func(int64, int64) { join() }
	go func() {
		defer join()
		img, err := c.Get(ctx, req)
		if err == nil {
			img.Release()
		}
		outcome <- err
	}()
	<-joined
	return outcome
}

// A snapshot's guest has the disk's layout in its caches, and is restored only on the same bytes.
// A change to the sum below sends every snapshot that was taken before an upgrade back to its checkpoint.
func TestEveryRunnerMakesTheSameDisk(t *testing.T) {
	entries := []imagetest.Entry{imagetest.Dir("etc"), imagetest.Symlink("link", "etc"), imagetest.File("large", strings.Repeat("x", 1<<20))}
	for i := range 300 {
		entries = append(entries, imagetest.File(fmt.Sprint("etc/", i), fmt.Sprint(i)))
	}
	entries = append(entries, imagetest.HardLink("again", "etc/7"), imagetest.File("made/on/the/way", ""))
	req := image.Request{Ref: "oci:" + imagetest.Layout(t, imagetest.Build(t, v1.Config{}, imagetest.Tar(t, entries...)))}
	for range 2 {
		img := must(newCache(t, image.Config{LocalDirs: []string{"/"}}).Get(t.Context(), req))
		if sum := must(img.Sum()); sum != "79cb263e328bbc3289b325d2e1b27c28e8098e7962fcd82415bdbd553b900db7" {
			t.Errorf("the disk's sum is %s", sum)
		}
		img.Release()
	}
}

func TestTwentyCallersCauseOnePull(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{})
	img := saying(t, "hello")
	names := []image.Request{reg.push(t, "app:1", img), reg.push(t, "app:latest", img)}
	release := reg.hold(firstLayer(img))
	ctx, cancel := context.WithCancel(t.Context())
	first := c.startGet(ctx, names[0])
	second := c.startGet(t.Context(), names[0])
	var others sync.WaitGroup
	for i := range 18 {
		others.Go(func() {
			if _, err := c.Get(t.Context(), names[i%2]); err != nil {
				t.Error(err)
			}
		})
	}

	cancel()
	if err := <-first; !errors.Is(err, context.Canceled) || image.IsPermanent(err) {
		t.Errorf("the caller that began the pull and left got %v", err)
	}
	release()
	others.Wait()
	check(t, <-second)
	if n := reg.downloads(firstLayer(img)); n != 1 {
		t.Errorf("the layer was downloaded %d times", n)
	}
}

func TestAbandonedPullLeavesNothing(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{})
	img := saying(t, "hello")
	req := reg.push(t, "app:1", img)
	release := reg.hold(firstLayer(img))
	ctx, cancel := context.WithCancel(t.Context())
	outcome := c.startGet(ctx, req)
	eventually(t, "the download begins", func() bool { return reg.downloads(firstLayer(img)) > 0 })
	cancel()
	if err := <-outcome; !errors.Is(err, context.Canceled) || len(c.files()) > 0 {
		t.Errorf("Get = %v, and left %q", err, c.files())
	}
	release()
	c.wantMessage(t, req, "hello")
}

func TestMovedTag(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{})
	req := reg.push(t, "app:1", saying(t, "old"))
	pinned := image.Request{Ref: req.Ref, Digest: c.wantMessage(t, req, "old").Digest}

	reg.push(t, "app:1", saying(t, "new"))
	c.wantMessage(t, req, "new")
	c.wantMessage(t, pinned, "old")
	newCache(t, image.Config{}).wantMessage(t, pinned, "old")
	c.wantMessage(t, image.Request{Ref: req.Ref + "@" + pinned.Digest}, "old")

	pinned.Digest = imagetest.Digest(t, saying(t, "never pushed"))
	c.wantError(t, pinned, permanent, "not found")

	reg.Close()
	newCache(t, c.config).wantMessage(t, req, "new")
}

func TestCachedImageOutlastsItsRegistry(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{})
	req := reg.push(t, "app:1", saying(t, "hello"))
	digest := c.wantMessage(t, req, "hello").Digest
	c = newCache(t, c.config)

	reg.replace("/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	c.wantMessage(t, req, "hello")
	reg.replace("/", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	c.wantMessage(t, req, "hello")
	reg.replace("/", func(http.ResponseWriter, *http.Request) { t.Error("a pinned, cached image caused a request") })
	c.wantMessage(t, image.Request{Ref: req.Ref, Digest: digest}, "hello")
}

func TestEviction(t *testing.T) {
	c := newCache(t, image.Config{MaxBytes: 1 << 20, LocalDirs: []string{"/"}}) // room for two
	disks := map[string]string{}
	get := func(name string) *image.Image {
		img := must(c.Get(t.Context(), image.Request{Ref: "oci:" + imagetest.Layout(t, saying(t, strings.Repeat(name, 400<<10)))}))
		disks[name] = img.Disk
		return img
	}
	want := func(names string) {
		t.Helper()
		for name, disk := range disks {
			if _, err := os.Stat(disk); (err == nil) != strings.Contains(names, name) {
				t.Errorf("want disks %q, but for %s: %v", names, name, err)
			}
		}
	}

	for _, name := range []string{"a", "b", "a", "c"} {
		get(name).Release()
	}
	want("ac")

	a, alsoA, b, d := get("a"), get("a"), get("b"), get("d")
	alsoA.Release()
	alsoA.Release()
	want("abd")
	b.Release()
	want("ad")
	a.Release()
	d.Release()

	c.config.MaxBytes /= 2
	newCache(t, c.config)
	want("d")
}

func TestDamageToTheCacheIsMended(t *testing.T) {
	c := newCache(t, anyPath)
	req := image.Request{Ref: "docker-archive:" + imagetest.Archive(t, saying(t, "hello"))}
	check(t, os.Remove(c.wantMessage(t, req, "hello").Disk))
	entry := filepath.Dir(c.wantMessage(t, req, "hello").Disk)

	check(t, os.CopyFS(filepath.Join(c.config.Dir, "tmp", "new-1"), os.DirFS(entry)))
	check(t, os.WriteFile(filepath.Join(entry, "image.json"), []byte("{"), 0o600))
	if c = newCache(t, c.config); len(c.files()) > 0 {
		t.Errorf("a restart left %q", c.files())
	}
	c.wantMessage(t, req, "hello")
}
