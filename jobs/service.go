package jobs

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Filter selects the tasks of a listing.
type Filter = ledger.Filter

const (
	defaultPage = 100
	largestPage = 1000
)

// Service is what users can do with tasks and sandboxes.
type Service struct {
	backend *Backend
	owner   string // if set, only this owner's tasks exist
}

// NewService serves the tasks of every owner.
func NewService(b *Backend) *Service { return &Service{backend: b} }

// ForOwner returns a service in which only that owner's tasks exist, and submissions are theirs.
// For no owner, it is everyone's.
func (s *Service) ForOwner(owner string) *Service {
	return &Service{backend: s.backend, owner: owner}
}

// Ready returns nil if the ledger and the queue both answer.
func (s *Service) Ready(ctx context.Context) error {
	_, err := s.backend.Ledger.Fleet(ctx)
	return classify(errors.Join(err, s.backend.Queue.Ping(ctx)))
}

// Metrics serves this process's metrics, and those of the whole fleet.
func (s *Service) Metrics() http.Handler {
	return s.backend.Telemetry.FleetMetrics(s.backend.Ledger, s.backend.Queue)
}

// Runners lists the live runners.
func (s *Service) Runners(ctx context.Context) ([]schemas.Runner, error) {
	fleet, err := s.backend.Ledger.Fleet(ctx)
	return fleet, classify(err)
}

func (s *Service) list(ctx context.Context, f Filter) (_ []*ledger.Entry, next string, _ error) {
	if s.owner != "" && f.Owner != "" && f.Owner != s.owner {
		return nil, "", nil
	}
	f.Owner = cmp.Or(s.owner, f.Owner)
	f.Limit = min(cmp.Or(max(f.Limit, 0), defaultPage), largestPage)
	if !f.ValidCursor() {
		return nil, "", errorf(ErrInvalid, "cursor: %q is not the `next` of a listing", f.Cursor)
	}
	tasks, next, err := s.backend.Ledger.List(ctx, f)
	return tasks, next, classify(err)
}

func (s *Service) owns(owner string) bool { return s.owner == "" || owner == s.owner }

// ownerFor returns the owner of something new: the one that the caller named, if it may, or else the service's.
func (s *Service) ownerFor(named string) (string, error) {
	if named != "" && !s.owns(named) {
		return "", errorf(ErrInvalid, "owner: this token acts for %q, not %q", s.owner, named)
	}
	return cmp.Or(named, s.owner), nil
}

// validOwner is ownerFor, with the default owner in place of none.
func (s *Service) validOwner(named string) (string, error) {
	owner, err := s.ownerFor(named)
	if owner = cmp.Or(owner, schemas.DefaultOwner); err == nil && !schemas.ValidName(owner) {
		err = errorf(ErrInvalid, "owner: %q is not a valid name", owner)
	}
	return owner, err
}
