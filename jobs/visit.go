package jobs

import (
	"context"
	"errors"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
)

// A visit is a request at one of a sandbox's URLs. Whether it may come in depends on the
// sandbox, so that is found first, whoever its owner is, and without its large parts.

// FindByLabel returns the sandbox that a host name belongs to.
func (s *Service) FindByLabel(ctx context.Context, label string) (box *ledger.Entry, _ error) {
	err := withStoreTimeout(ctx, "Redis", func(ctx context.Context) (err error) {
		box, err = s.backend.Ledger.FindByLabel(ctx, label)
		return err
	})
	if errors.Is(err, ErrNotFound) {
		return nil, ErrNoSandbox
	}
	return box, classify(err)
}

// FindByKey returns the sandbox whose key matches. That takes long, so one such search runs at a time.
func (s *Service) FindByKey(ctx context.Context, matches func(owner string, key ledger.Key) bool) (*ledger.Entry, error) {
	if err := s.backend.keySearches.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.backend.keySearches.Release(1)
	box, err := s.backend.Ledger.FindByKey(ctx, matches)
	return box, classify(err)
}

// ErrNoSandbox is the ErrNotFound of a visit.
var ErrNoSandbox = errorf(ErrNotFound, "the sandbox was not found")

// Visit wakes a sandbox that has been found, and returns it with its runner's address.
func (s *Service) Visit(ctx context.Context, box *ledger.Entry) (*ledger.Entry, error) {
	if box.Sandbox.Address != "" && !box.Paused() { // a page makes many requests, so this spares a read
		asking, cancel := context.WithTimeout(ctx, hedgeDelay)
		defer cancel()
		if answer, _ := s.backend.Queue.CallSandbox(asking, box.Token, queue.Touch); answer == queue.Yes {
			return box, nil
		}
	}
	box, err := s.backend.Reread(ctx, box)
	if err == nil {
		box, err = s.backend.wake(ctx, box, visit)
	}
	if errors.Is(err, ErrNotFound) {
		return nil, ErrNoSandbox
	}
	return box, classify(err)
}
