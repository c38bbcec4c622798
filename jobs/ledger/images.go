package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/rekindle-vm/rekindle/schemas"
)

const imagePrefix = "image:"

func imageKey(owner, name string) string { return imagePrefix + owner + ":" + name }

// ImageSource is what a named image stands for.
type ImageSource struct {
	// Ref is not itself a named image. Digest pins it, and is set if there are Layers.
	Ref    string `json:"ref"`
	Digest string `json:"digest,omitempty"`
	// Layers lie over it, the lowest first. Sandbox is the one whose files the last holds.
	Layers  []Layer `json:"layers,omitempty"`
	Sandbox string  `json:"sandbox,omitempty"`
}

// Layer is a blob that holds an uncompressed OCI layer.
type Layer struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

// Blobs returns the digests of those that the image needs.
func (s ImageSource) Blobs() []string {
	digests := schemas.VMSpec{Image: s.Ref}.Blobs()
	for _, layer := range s.Layers {
		digests = append(digests, layer.Digest)
	}
	return digests
}

// Image is a named image as users see it.
func (r *Record) Image() schemas.Image {
	image := schemas.Image{
		Name: strings.TrimPrefix(r.ID, imageKey(r.Owner, "")), Owner: r.Owner, CreatedAt: r.CreatedAt,
		Image: r.Source.Ref, Digest: r.Source.Digest, Sandbox: r.Source.Sandbox,
	}
	for _, layer := range r.Source.Layers {
		image.Bytes += layer.Size
	}
	return image
}

func noImage(owner, name string) error {
	return missing(fmt.Sprintf("owner %s has no image named %q; make one with `rekindle image set` or `rekindle sandbox commit`", owner, name))
}

// Image reads a named image.
func (l *Ledger) Image(ctx context.Context, owner, name string) (*Entry, error) {
	e, err := l.Peek(ctx, imageKey(owner, name))
	if errors.Is(err, ErrNotFound) {
		return nil, noImage(owner, name)
	}
	return e, err
}

// SetImage makes a named image, or replaces it. What has begun with the old one keeps that.
func (l *Ledger) SetImage(ctx context.Context, owner, name string, source ImageSource) (*Entry, error) {
	if err := l.requireFormat(ctx, "named images"); err != nil {
		return nil, err
	}
	return l.update(ctx, imageKey(owner, name), nil, func(tx *txn) error {
		tx.replace(Record{ID: imageKey(owner, name), Owner: owner, Source: source})
		return nil
	})
}

// RemoveImage deletes a named image.
func (l *Ledger) RemoveImage(ctx context.Context, owner, name string) error {
	return l.removeNamed(ctx, imageKey(owner, name), noImage(owner, name))
}

// PinSource returns what a named image is for this attempt and every later one.
func (c *Claim) PinSource(ctx context.Context, name string) (ImageSource, error) {
	e, err := c.write(ctx, func(tx *txn) error {
		if tx.Source.Ref != "" {
			return errUnchanged
		}
		image, err := c.ledger.Image(ctx, tx.Owner, name)
		if err == nil {
			tx.takeFrom(image)
			tx.Source = image.Source
		}
		return err
	})
	if err != nil {
		return ImageSource{}, err
	}
	return e.Source, nil
}
