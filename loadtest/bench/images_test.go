package bench

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/driver/vmtest"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// BenchmarkLargeImage times a sandbox's first start from an image of 2 GB, on a fresh runner and then on a second.
func BenchmarkLargeImage(b *testing.B) {
	b.Setenv("REKINDLE_TEST_DRIVER", workingDrivers(b)[0]) // A runner by itself would not choose emulation.
	registry, layers := imagetest.StartRegistry(b), largeLayers(b, scaled(2_000_000_000))
	ref := registry.Push(b, "large", imagetest.BuildLayers(b, v1.Config{}, layers...))

	var second sample
	samples := interleave(1, func() float64 {
		dirs := []string{b.TempDir(), b.TempDir()}
		defer discard(b, dirs...)
		flags := []string{"--shared-registry", registry.Host} // or only the second would keep it for its owner alone
		first := rig.Dev(b, dirs[0], flags...)
		defer first.Stop(b)
		other := rig.Start(b, exec.Command(rig.Program(b), slices.Concat([]string{
			"runner", "--name", "second", "--queue", "other", "--listen", "127.0.0.1:0", "--key-file", filepath.Join(dirs[0], "key"),
			"--nats-url", first.NATSURL, "--redis-url", "unix://" + filepath.Join(dirs[0], "redis", "redis.sock"),
		}, rig.RunnerFlags(b, dirs[1]), flags)...))
		defer other.Stop(b)
		start := func(queue string) float64 {
			return timed(func() {
				_, err := first.Client(b).CreateSandbox(b.Context(), schemas.SandboxSpec{Image: ref, Memory: memory, Queue: queue, OnIdle: schemas.IdleDelete})
				check(b, err)
			}) / 1000
		}
		defer func() { second = append(second, start("other")) }()
		return start("")
	}, func() float64 {
		dir := b.TempDir()
		defer discard(b, dir)
		return timed(func() {
			for _, layer := range layers {
				digest, err := layer.Digest()
				check(b, err)
				untar(b, fmt.Sprintf("http://%s/v2/large/blobs/%s", registry.Host, digest), dir)
			}
		}) / 1000
	})
	compare("first start of a 2 GB image, against downloading it into tar, s", samples[0], samples[1], atMost(1.2))
	compare("the same on a second runner, against the first, s", second[1:], samples[0], atMost(1))
}

// discard leaves the next measure nothing to write out.
func discard(b *testing.B, dirs ...string) {
	for _, dir := range dirs {
		check(b, os.RemoveAll(dir))
	}
	syscall.Sync()
}

func untar(b *testing.B, url, dir string) {
	blob, err := http.Get(url)
	check(b, err)
	cmd := exec.Command("tar", "-xzf", "-", "-C", dir, "--exclude", "dev")
	cmd.Stdin = blob.Body
	rig.Capture(b, cmd).OK(b)
	check(b, blob.Body.Close())
}

// largeLayers holds busybox, and copies of Debian with Python and PostgreSQL until it has so many bytes.
func largeLayers(b *testing.B, size int) []v1.Layer {
	layers, debian := []v1.Layer{gzipped(b, vmtest.BusyboxTar(b), ".")}, imagetest.Debian(b, imagetest.Standard...)
	for ; size > 0; size -= len(debian) {
		layers = append(layers, gzipped(b, debian, fmt.Sprint("copy-", len(layers))))
	}
	return layers
}

// gzipped returns a layer with a tar's entries under a folder.
func gzipped(b *testing.B, archive []byte, folder string) v1.Layer {
	file, err := os.Create(filepath.Join(b.TempDir(), "layer"))
	check(b, err)
	zipper := gzip.NewWriter(file)
	in, out := tar.NewReader(bytes.NewReader(archive)), tar.NewWriter(zipper)
	for entry, err := in.Next(); !errors.Is(err, io.EOF); entry, err = in.Next() {
		check(b, err)
		if entry.Name, entry.Format = path.Join(folder, entry.Name), tar.FormatPAX; entry.Typeflag == tar.TypeLink {
			entry.Linkname = path.Join(folder, entry.Linkname)
		}
		check(b, out.WriteHeader(entry))
		_, err = io.Copy(out, in)
		check(b, err)
	}
	check(b, errors.Join(out.Close(), zipper.Close(), file.Close()))
	layer, err := tarball.LayerFromFile(file.Name())
	check(b, err)
	return layer
}
