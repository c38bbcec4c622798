package source

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

const parallelDownloads = 3

type layer struct {
	digest v1.Hash // of the stored bytes; a Docker archive gives none
	diffID v1.Hash // of the uncompressed tar
	size   int64
	open   func(context.Context) (io.ReadCloser, error)
}

// Progress counts the bytes of an image's layers, as they are stored.
type Progress struct{ Done, Total atomic.Int64 }

// Count adds what is read from r to Done.
func (p *Progress) Count(r io.Reader) io.Reader {
	return countingReader{r, func(n int64) error {
		p.Done.Add(n)
		return nil
	}}
}

// Size is what the layers are said to hold, as they are stored.
func (img *Image) Size() (total int64) {
	for _, l := range img.layers {
		total += l.size
	}
	return total
}

// Unpack gives each layer's tar to apply, the lowest first. A digest can only
// be checked at a layer's end, so whatever apply built must be discarded if Unpack fails.
func (img *Image) Unpack(ctx context.Context, progress *Progress, apply func(io.Reader) error) error {
	var total int64
	for _, l := range img.layers {
		if l.size > img.host.MaxBytes-total {
			return ErrTooLarge
		}
		total += l.size
	}
	progress.Total.Store(total)
	if img.remote {
		return img.unpackRemote(ctx, progress, apply)
	}
	budget := img.host.MaxBytes
	for i, l := range img.layers {
		if err := l.unpackLocal(ctx, progress, &budget, apply); err != nil {
			return img.layerError(i, err)
		}
	}
	return nil
}

func (img *Image) layerError(i int, err error) error {
	return fmt.Errorf("layer %d of %d: %w", i+1, len(img.layers), err)
}

// unpackRemote applies the lower layers while the upper ones download.
func (img *Image) unpackRemote(ctx context.Context, progress *Progress, apply func(io.Reader) error) error {
	files := make([]*os.File, len(img.layers))
	ready := make([]chan struct{}, len(img.layers))
	for i := range ready {
		ready[i] = make(chan struct{})
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(1 + parallelDownloads)
	group.Go(func() error {
		budget := img.host.MaxBytes
		for i, l := range img.layers {
			select {
			case <-ready[i]:
			case <-ctx.Done():
				return ctx.Err()
			}
			if err := l.unpack(ctx, files[i], &budget, apply); err != nil {
				return img.layerError(i, err)
			}
			discard(files[i])
		}
		return nil
	})
	for i, l := range img.layers {
		group.Go(func() (err error) {
			if files[i], err = img.host.download(ctx, l, progress); err != nil {
				return img.layerError(i, err)
			}
			close(ready[i])
			return nil
		})
	}
	err := group.Wait()
	for _, f := range files {
		discard(f) // harmless if it is nil or closed
	}
	return err
}

// download verifies a layer before anything parses it, so that damage in
// transit, which is worth a retry, is not mistaken for a broken image.
func (h *Host) download(ctx context.Context, l layer, progress *Progress) (*os.File, error) {
	body, err := l.open(ctx)
	if err != nil {
		return nil, err
	}
	defer discard(body)
	r, err := l.stored(body, progress)
	if err != nil {
		return nil, err
	}
	f, err := h.copyToScratch(ctx, r)
	if err != nil {
		return nil, fmt.Errorf("download: %w", err)
	}
	return f, nil
}

func (l layer) unpackLocal(ctx context.Context, progress *Progress, budget *int64, apply func(io.Reader) error) error {
	f, err := l.open(ctx)
	if err != nil {
		return err
	}
	defer discard(f)
	r, err := l.stored(f, progress)
	if err != nil {
		return err
	}
	return l.unpack(ctx, r, budget, apply)
}

// stored counts and verifies the layer's stored bytes. One byte more than its
// size is enough to change the digest of a layer that is too long.
func (l layer) stored(r io.Reader, progress *Progress) (io.Reader, error) {
	r = progress.Count(io.LimitReader(r, l.size+1))
	if !isSet(l.digest) {
		return r, nil
	}
	return verified(r, l.digest)
}

func (l layer) unpack(ctx context.Context, stored io.Reader, budget *int64, apply func(io.Reader) error) error {
	plain, _, err := decompress(stored)
	if err != nil {
		return fault.Decoding(err)
	}
	defer discard(plain)
	r, err := verified(bounded(ctx, plain, budget), l.diffID)
	if err != nil {
		return err
	}
	if err := apply(r); err != nil {
		return fault.Decoding(err)
	}
	// The digests are checked at the very end, past the tar's end marker.
	_, err = io.Copy(io.Discard, io.MultiReader(r, stored))
	return fault.Decoding(err)
}
