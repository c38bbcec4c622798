package image_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"testing/iotest"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/runner/image"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

func upload(data []byte) image.Request {
	return serving(ref(fmt.Sprintf("blob:sha256:%x", sha256.Sum256(data))), func() io.Reader { return bytes.NewReader(data) })
}

func serving(req image.Request, content func() io.Reader) image.Request {
	req.OpenBlob = func(context.Context, string) (io.ReadCloser, error) { return io.NopCloser(content()), nil }
	return req
}

func brokenStream() io.Reader { return iotest.ErrReader(errors.New("the store is down")) }

func TestUploadForms(t *testing.T) {
	c, img := newCache(t, image.Config{}), saying(t, "hello")
	saved := must(os.ReadFile(imagetest.Archive(t, img)))
	var layout bytes.Buffer
	w := tar.NewWriter(&layout)
	check(t, errors.Join(w.AddFS(os.DirFS(imagetest.Layout(t, img))), w.Close()))

	for _, data := range [][]byte{saved, gzipped(t, saved), layout.Bytes(), gzipped(t, layout.Bytes())} {
		req := upload(data)
		req.Digest = c.wantMessage(t, req, "hello").Digest
		c.wantMessage(t, serving(req, brokenStream), "hello")
		newCache(t, image.Config{}).wantMessage(t, req, "hello")
	}
}

func TestUploadFailures(t *testing.T) {
	c := newCache(t, image.Config{MaxBytes: 1 << 20})
	req := upload(must(os.ReadFile(imagetest.Archive(t, saying(t, "hello")))))
	c.wantError(t, serving(req, brokenStream), transient, "the store is down")
	c.wantError(t, serving(req, func() io.Reader { return new(bytes.Buffer) }), permanent, "corrupt data")
	c.wantError(t, upload([]byte("print('not an image')")), permanent, "not a whole tar archive")
	c.wantError(t, upload(gzipped(t, make([]byte, 2<<20))), permanent, "more than 1 MiB")

	c.wantMessage(t, req, "hello")
	req.Digest = imagetest.Digest(t, saying(t, "other"))
	c.wantError(t, req, permanent, "not "+req.Digest)
}

func TestCachedUploadsStayPrivate(t *testing.T) {
	reg, c := newRegistry(t), newCache(t, image.Config{})
	req := upload(must(os.ReadFile(imagetest.Archive(t, saying(t, "secret")))))
	digest := c.wantMessage(t, req, "secret").Digest

	req.OpenBlob = func(context.Context, string) (io.ReadCloser, error) { return nil, checkpoint.ErrNotFound }
	c.wantError(t, req, permanent, "not found")
	c.wantError(t, ref(reg.host+"/app@"+digest), permanent, "not found")
}
