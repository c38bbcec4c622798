package image_test

import (
	"os/exec"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

// BenchmarkGet fetches Debian with Python, as one gzip layer, from a real registry.
func BenchmarkGet(b *testing.B) {
	b.Setenv("DOCKER_CONFIG", b.TempDir())
	layer := compressed(imagetest.Debian(b, "python3", "python3-pip"), compression.GZip)
	byTag := image.Request{Ref: imagetest.StartRegistry(b).Push(b, "python:3", imagetest.BuildLayers(b, v1.Config{}, layer))}

	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			cold := must(image.NewCache(image.Config{Dir: b.TempDir(), Registries: onLoopback}))
			must(cold.Get(b.Context(), byTag)).Release()
		}
	})
	warm := must(image.NewCache(image.Config{Dir: b.TempDir(), Registries: onLoopback}))
	img := must(warm.Get(b.Context(), byTag))
	defer img.Release()
	if out, err := exec.Command("/sbin/e2fsck", "-f", "-n", img.Disk).CombinedOutput(); err != nil {
		b.Fatalf("e2fsck: %v\n%s", err, out)
	}
	for name, req := range map[string]image.Request{"cached tag": byTag, "cached digest": {Ref: byTag.Ref, Digest: img.Digest}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(warm.Get(b.Context(), req)).Release()
			}
		})
	}
}
