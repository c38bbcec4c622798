package bench

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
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
		dirs := map[string]string{"server": b.TempDir(), "first": b.TempDir(), "second": b.TempDir()}
		defer discard(b, slices.Collect(maps.Values(dirs))...)
		server := rig.Dev(b, dirs["server"])
		defer server.Stop(b)
		// Each has a queue of its own name.
		start := func(name string) (_ float64, kill func(testing.TB)) {
			runner := rig.Start(b, exec.Command(rig.Program(b), append([]string{
				"runner", "--name", name, "--queue", name, "--listen", "127.0.0.1:0", "--allow-net", registry.Host, "--key-file", filepath.Join(dirs["server"], "key"),
				"--nats-url", server.NATSURL, "--redis-url", "unix://" + filepath.Join(dirs["server"], "redis", "redis.sock"),
			}, rig.RunnerFlags(b, dirs[name])...)...))
			seconds := timed(func() {
				_, err := server.Client(b).CreateSandbox(b.Context(), schemas.SandboxSpec{Image: ref, Memory: memory, Queue: name})
				check(b, err)
			}) / 1000
			if copied := strings.Contains(runner.Log(), "copying an image"); copied != (name == "second") {
				b.Errorf("for the %s runner, copied is %t", name, copied)
			}
			return seconds, runner.Kill
		}
		converting, killFirst := start("first")
		defer killFirst(b)
		copying, killSecond := start("second")
		defer killSecond(b)
		second = append(second, copying)
		return converting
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
