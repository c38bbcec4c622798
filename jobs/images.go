package jobs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxLayers bounds how often an image can be committed over another.
const maxLayers = 100

// errNoImage is an ErrInvalid about a named image that does not exist.
var errNoImage = kindError{ErrInvalid, errors.New("no such image")}

// In these methods, an empty owner is the service's, or the default.

// SetImage makes a named image, or replaces it. With a sandbox in the spec, an empty owner is that sandbox's.
func (s *Service) SetImage(ctx context.Context, owner, name string, spec schemas.ImageSpec) (schemas.Image, error) {
	image, err := s.setImage(ctx, owner, name, spec)
	if err != nil {
		return schemas.Image{}, classify(err)
	}
	return image.Image(), nil
}

func (s *Service) setImage(ctx context.Context, owner, name string, spec schemas.ImageSpec) (_ *ledger.Entry, err error) {
	if err := cmp.Or(schemas.ValidateImageName(name), spec.Validate()); err != nil {
		return nil, err
	}
	var box *ledger.Entry
	if spec.Sandbox != "" {
		if box, err = s.SandboxEntry(ctx, spec.Sandbox); err != nil {
			return nil, err
		} else if owner = cmp.Or(owner, box.Owner); owner != box.Owner {
			return nil, errorf(ErrInvalid, "owner: sandbox %q belongs to %s, and so must its image", spec.Sandbox, box.Owner)
		}
	}
	if owner, err = s.validOwner(owner); err != nil {
		return nil, err
	}
	source := ledger.ImageSource{Ref: spec.Image}
	if other, named := schemas.ImageName(spec.Image); named {
		source, err = s.backend.imageSource(ctx, owner, other)
	} else if box != nil {
		source, err = s.commit(ctx, box)
	}
	for _, digest := range source.Blobs() {
		if err == nil {
			err = s.backend.keepBlob(ctx, owner, digest)
		}
	}
	if err != nil {
		return nil, err
	}
	return s.backend.Ledger.SetImage(ctx, owner, name, source)
}

// commit stores a sandbox's files as a layer. It reads those of a fork, which stand still.
func (s *Service) commit(ctx context.Context, box *ledger.Entry) (source ledger.ImageSource, _ error) {
	switch {
	case box.VM.Persist.Folders != nil:
		return source, errorf(ErrInvalid, "sandbox %q saves only some folders, so an image of it would lack the rest; commit one without `persist`", box.VM.ID)
	case len(box.Source.Layers) >= maxLayers:
		return source, errorf(ErrInvalid, "the image of sandbox %q has been committed %d times over, which is the most; start from an earlier one", box.VM.ID, maxLayers)
	}
	copies, err := s.Fork(ctx, box, ledger.Fork{ID: "commit-" + schemas.NewID(), FilesOnly: true, Tags: map[string]string{}, Extras: &ledger.Extras{}})
	if err != nil {
		return source, err
	}
	still := copies[0]
	defer s.backend.removeIfNeverRun(context.WithoutCancel(ctx), still)
	files, err := checkpoint.Open(ctx, s.backend.Chunks, still.Files)
	if err != nil {
		return source, err
	}
	r, w := io.Pipe()
	defer r.Close() //nolint:errcheck // It never fails.
	go func() { w.CloseWithError(files.WriteLayer(ctx, w, int64(maxBlob))) }()
	digest, size, err := s.PutBlob(ctx, still.Owner, r)
	if errors.Is(err, checkpoint.ErrReservedName) {
		return source, errorf(ErrInvalid, "%v", err)
	}
	return ledger.ImageSource{
		Ref: cmp.Or(still.Source.Ref, still.VM.Image), Digest: still.ImageDigest, Sandbox: box.VM.ID,
		Layers: append(slices.Clip(still.Source.Layers), ledger.Layer{Digest: digest, Size: size}),
	}, err
}

// Image returns a named image.
func (s *Service) Image(ctx context.Context, owner, name string) (schemas.Image, error) {
	owner, err := s.validOwner(owner)
	if err != nil {
		return schemas.Image{}, err
	}
	image, err := s.backend.Ledger.Image(ctx, owner, name)
	if err != nil {
		return schemas.Image{}, classify(err)
	}
	return image.Image(), nil
}

// Images returns a page of named images, newest first.
func (s *Service) Images(ctx context.Context, f Filter) (schemas.ImagePage, error) {
	f.Kind = ledger.Images
	found, next, err := s.list(ctx, f)
	page := schemas.ImagePage{Images: make([]schemas.Image, len(found)), Next: next}
	for i, image := range found {
		page.Images[i] = image.Image()
	}
	return page, err
}

// RemoveImage deletes a name. Tasks and sandboxes that have begun with its image keep that.
func (s *Service) RemoveImage(ctx context.Context, owner, name string) error {
	owner, err := s.validOwner(owner)
	if err != nil {
		return err
	}
	return classify(s.backend.Ledger.RemoveImage(ctx, owner, name))
}

// checkImage refuses a named image that does not exist.
func (b *Backend) checkImage(ctx context.Context, owner, image string) (err error) {
	if name, named := schemas.ImageName(image); named {
		_, err = b.imageSource(ctx, owner, name)
	}
	return err
}

// checkImageOf is checkImage for a new sandbox. One that exists already has no need of the name.
func (s *Service) checkImageOf(ctx context.Context, vm schemas.VMSpec) error {
	return withStoreTimeout(ctx, "Redis", func(ctx context.Context) error {
		err := s.backend.checkImage(ctx, vm.Owner, vm.Image)
		if errors.Is(err, errNoImage) {
			if _, missing := s.sandbox(ctx, vm.ID); missing == nil {
				return nil
			}
		}
		return err
	})
}

func (b *Backend) imageSource(ctx context.Context, owner, name string) (ledger.ImageSource, error) {
	image, err := b.Ledger.Image(ctx, owner, name)
	if errors.Is(err, ErrNotFound) {
		return ledger.ImageSource{}, errorf(errNoImage, "image: %v", err)
	} else if err != nil {
		return ledger.ImageSource{}, err
	}
	return image.Source, nil
}
