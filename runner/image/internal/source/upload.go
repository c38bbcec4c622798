package source

import (
	"context"
	"errors"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/runner/image/internal/fault"
)

// An uploadSource is an archive that a task's owner uploaded as a blob.
type uploadSource struct {
	host     *Host
	blob     v1.Hash
	openBlob BlobOpener
}

func (h *Host) upload(digest string, openBlob BlobOpener) (Source, error) {
	blob, err := v1.NewHash(digest)
	if err != nil {
		return nil, fault.Permanentf("invalid reference: want blob:sha256: and 64 hexadecimal digits")
	}
	if openBlob == nil {
		return nil, fault.Permanentf("uploaded images are not available here")
	}
	return &uploadSource{h, blob, openBlob}, nil
}

// Key opens the blob, unread, to prove that the caller owns it.
func (s *uploadSource) Key(ctx context.Context) (string, error) {
	r, err := s.open(ctx)
	if err != nil {
		return "", err
	}
	discard(r)
	return s.key(), nil
}

// key keeps uploads apart from the images that any user may name by digest.
func (s *uploadSource) key() string { return "upload-" + imageKey(s.blob) }

func (s *uploadSource) Alias() string { return "" }

func (s *uploadSource) Unchanged(context.Context, string) bool { return true }

func (s *uploadSource) Open(ctx context.Context) (*Image, error) {
	blob, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	defer discard(blob)
	r, err := verified(blob, s.blob)
	if err != nil {
		return nil, err
	}
	f, err := s.host.copyToScratch(ctx, r)
	if errors.Is(err, errCorrupt) {
		return nil, fault.Permanentf("read the upload: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("read the upload: %w", err)
	}
	img, err := s.host.openArchive(ctx, f, selection{})
	if err != nil {
		return nil, err
	}
	img.Key = s.key()
	return img, nil
}

func (s *uploadSource) open(ctx context.Context) (io.ReadCloser, error) {
	r, err := s.openBlob(ctx, s.blob.String())
	if errors.Is(err, checkpoint.ErrNotFound) {
		return nil, fault.Permanentf("not found: the upload has expired or is another owner's; upload the image again")
	}
	if err != nil {
		return nil, fmt.Errorf("open the upload: %w", err)
	}
	return r, nil
}
