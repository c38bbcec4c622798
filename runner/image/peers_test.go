package image_test

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

// dyingPeer sends more than the disk would hold, and then fails.
type dyingPeer struct{ asked int }

func (p *dyingPeer) Open(context.Context, string) (io.ReadCloser, int64, error) {
	p.asked++
	return io.NopCloser(io.MultiReader(strings.NewReader(strings.Repeat("!", 20<<20)), iotest.ErrReader(errors.New("gone")))), 21 << 20, nil
}

func TestAnImageIsConvertedIfItsCopyBreaksOffOrItIsLocal(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	large := imagetest.Build(t, v1.Config{}, imagetest.Tar(t, imagetest.File("large", strings.Repeat("x", 16<<20))))
	peer := new(dyingPeer)
	var sums []string
	for _, ref := range []string{"oci:" + imagetest.Layout(t, large), imagetest.StartRegistry(t).Push(t, "large", large)} {
		cache := must(image.NewCache(image.Config{Dir: t.TempDir(), LocalDirs: []string{os.TempDir()}, Registries: onLoopback, Peers: peer}))
		img := must(cache.Get(t.Context(), image.Request{Ref: ref}))
		sums = append(sums, must(img.Sum()))
		img.Release()
	}
	if peer.asked != 1 || sums[0] != sums[1] {
		t.Errorf("the peer was asked %d times, and the disks' sums are %v", peer.asked, sums)
	}
}
