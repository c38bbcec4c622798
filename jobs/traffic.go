package jobs

import (
	"context"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Traffic returns which hosts a task has contacted.
func (s *Service) Traffic(ctx context.Context, id string) (schemas.Traffic, error) {
	t, err := s.task(ctx, id)
	return s.traffic(ctx, t, err)
}

// SandboxTraffic returns which hosts a sandbox has contacted.
func (s *Service) SandboxTraffic(ctx context.Context, id string) (schemas.Traffic, error) {
	box, err := s.sandbox(ctx, id)
	return s.traffic(ctx, box, err)
}

func (s *Service) traffic(ctx context.Context, seen *ledger.Entry, err error) (schemas.Traffic, error) {
	if err != nil {
		return schemas.Traffic{}, err
	}
	r, traffic, err := s.backend.Ledger.Traffic(ctx, seen.ID)
	if err == nil && r.Incarnation != seen.Incarnation {
		return schemas.Traffic{}, errorf(ErrNotFound, "%q was removed", seen.VM.ID)
	}
	return traffic, classify(err)
}
