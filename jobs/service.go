package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Filter selects the tasks of a listing.
type Filter = ledger.Filter

const (
	defaultPage = 100
	largestPage = 1000
)

// Service is what users can do with tasks.
type Service struct {
	backend *Backend
	owner   string // if set, only this owner's tasks exist
}

// NewService serves the tasks of every owner.
func NewService(b *Backend) *Service { return &Service{backend: b} }

// ForOwner is a view in which only that owner's tasks exist, and submissions are theirs.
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

// Status returns a task's status.
func (s *Service) Status(ctx context.Context, id string) (schemas.Status, error) {
	t, err := s.task(ctx, id)
	if err != nil {
		return schemas.Status{}, err
	}
	return s.statuses(ctx, t)[0], nil
}

// Memory returns what a task's latest attempts held over time, oldest first.
func (s *Service) Memory(ctx context.Context, id string) ([]schemas.MemorySample, error) {
	r, samples, err := s.backend.Ledger.Memory(ctx, id)
	if err != nil {
		return nil, classify(err)
	}
	if err := s.sees(r); err != nil {
		return nil, err
	}
	return samples, nil
}

// List returns a page of tasks, newest first.
func (s *Service) List(ctx context.Context, f Filter) (schemas.TaskPage, error) {
	f.Sandboxes = false
	tasks, next, err := s.list(ctx, f)
	return schemas.TaskPage{Tasks: s.statuses(ctx, tasks...), Next: next}, err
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

// task reads a task of this view.
func (s *Service) task(ctx context.Context, id string) (*ledger.Entry, error) {
	t, err := s.backend.Ledger.Get(ctx, id)
	if err != nil {
		return nil, classify(err)
	}
	return t, s.sees(&t.Record)
}

// sees returns ErrNotFound unless the record is a task of this view.
func (s *Service) sees(r *ledger.Record) error {
	if r.Sandbox != nil || !s.owns(r.Owner) {
		return fmt.Errorf("%w: %q", ErrNotFound, r.ID)
	}
	return nil
}

func (s *Service) owns(owner string) bool { return s.owner == "" || owner == s.owner }

// ownerFor is the owner of something new, for which the caller has named one or none.
func (s *Service) ownerFor(named string) (string, error) {
	if named != "" && !s.owns(named) {
		return "", errorf(ErrInvalid, "owner: this token acts for %q, not %q", s.owner, named)
	}
	return cmp.Or(named, s.owner), nil
}

// statuses adds to the tasks' own statuses why the waiting ones wait. That
// depends on the fleet, so it is worked out when asked and never stored.
func (s *Service) statuses(ctx context.Context, tasks ...*ledger.Entry) []schemas.Status {
	var fleet ledger.Fleet
	statuses := make([]schemas.Status, len(tasks))
	for i, t := range tasks {
		statuses[i] = t.Status()
		if t.State != schemas.StateQueued && t.State != schemas.StateRetrying {
			continue
		}
		if fleet == nil {
			var err error
			if fleet, err = s.backend.Ledger.Fleet(ctx); err != nil {
				continue // the status is still true without it
			}
		}
		if why := whyWaiting(t, fleet); why != "" && t.Message != "" {
			statuses[i].Message += "; " + why
		} else if why != "" {
			statuses[i].Message = why
		}
	}
	return statuses
}

func whyWaiting(t *ledger.Entry, fleet ledger.Fleet) string {
	serving := fleet.Serving(t.Queue)
	switch {
	case len(serving) == 0:
		return fmt.Sprintf("no runner serves queue %s", t.Queue)
	case serving.Largest() < t.Memory:
		return fmt.Sprintf("needs %s; the largest runner on queue %s has %s", schemas.Size(t.Memory), t.Queue, schemas.Size(serving.Largest()))
	case t.NotBefore.After(t.Now):
		return fmt.Sprintf("next attempt in %s", t.NotBefore.Sub(t.Now).Round(time.Second))
	case !serving.HasRoom(t.Memory):
		return fmt.Sprintf("waiting for room on queue %s", t.Queue)
	}
	return ""
}
