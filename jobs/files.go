package jobs

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxBlob is the size of the largest upload.
const maxBlob = 16 * schemas.GiB

// State returns the state of a task's last checkpoint.
func (s *Service) State(ctx context.Context, id string) ([]byte, error) {
	r, state, err := s.backend.Ledger.State(ctx, id)
	if err != nil {
		return nil, classify(err)
	}
	if err := s.sees(r); err != nil {
		return nil, err
	}
	if state == nil {
		return nil, errorf(ErrNotFound, "task %q has committed no state", id)
	}
	return state, nil
}

// Files returns a task's newest saved files: those it ended with, else those of
// its last checkpoint.
func (s *Service) Files(ctx context.Context, id string) (*checkpoint.View, error) {
	var tried checkpoint.Ref
	for {
		t, err := s.task(ctx, id)
		if err != nil {
			return nil, err
		}
		ref := cmp.Or(t.FinalFiles, t.Files)
		if ref == "" {
			return nil, errorf(ErrNotFound, "task %q has saved no files", id)
		}
		files, err := checkpoint.Open(ctx, s.backend.Chunks, ref)
		// A running task's next checkpoint may have dropped this one meanwhile.
		if !errors.Is(err, checkpoint.ErrNotFound) || ref == tried {
			return files, classify(err)
		}
		tried = ref
	}
}

// PutBlob stores an upload for one owner's tasks. An empty owner is the view's, or the default.
func (s *Service) PutBlob(ctx context.Context, owner string, r io.Reader) (digest string, size int64, err error) {
	if owner, err = s.ownerFor(owner); err != nil {
		return "", 0, err
	}
	owner = cmp.Or(owner, schemas.DefaultOwner)
	if !schemas.ValidName(owner) {
		return "", 0, errorf(ErrInvalid, "owner: %q is not a valid name", owner)
	}
	if err := disk.HasRoom(s.backend.localDir); err != nil {
		return "", 0, classify(err)
	}
	// Redis counts each object, and nothing else bounds the number of tiny uploads.
	if err := s.backend.Ledger.HasRoom(ctx, owner, 1<<10); err != nil {
		return "", 0, classify(err)
	}
	digest, size, err = checkpoint.PutBlob(ctx, s.backend.ChunksFor(owner), owner, r, int64(maxBlob))
	return digest, size, classify(err)
}
