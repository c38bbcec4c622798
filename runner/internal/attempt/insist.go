package attempt

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/internal/lease"
)

// storePatience is the longest outage of the chunk store that a call sits out.
// Past it the task hears of the failure, since a wrong password looks the same.
const storePatience = 10 * time.Minute

// insist repeats a call through an outage, until it has an answer or ctx is done.
func insist(ctx context.Context, call func() error) error {
	_, err := insistOn(ctx, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

func insistOn[T any](ctx context.Context, call func() (T, error)) (T, error) {
	pace := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	value, err := backoff.RetryWithData(func() (T, error) {
		value, err := call()
		for _, answer := range []error{ledger.ErrFenced, ledger.ErrFull, checkpoint.ErrFull, checkpoint.ErrNotFound} {
			if errors.Is(err, answer) {
				return value, backoff.Permanent(err)
			}
		}
		return value, err
	}, backoff.WithContext(pace, ctx))
	return value, causeOr(ctx, err)
}

// patientStore rides out outages of the chunk store. Deleting needs no
// patience: what is missed is swept later.
type patientStore struct {
	checkpoint.Store
	lease *lease.Guard
}

func (a *Attempt) store() checkpoint.Store {
	return patientStore{a.host.Backend.ChunksFor(a.spec.Owner), a.lease}
}

func (s patientStore) Put(ctx context.Context, name string, data []byte) error {
	_, err := patiently(ctx, func(ctx context.Context) ([]byte, error) {
		if err := s.lease.Await(ctx); err != nil {
			return nil, err
		}
		return nil, s.Store.Put(ctx, name, data)
	})
	return err
}

func (s patientStore) Get(ctx context.Context, name string) ([]byte, error) {
	return patiently(ctx, func(ctx context.Context) ([]byte, error) { return s.Store.Get(ctx, name) })
}

func patiently(ctx context.Context, call func(context.Context) ([]byte, error)) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	var last error
	data, err := insistOn(limited, func() ([]byte, error) {
		data, err := call(limited)
		if limited.Err() == nil {
			last = err
		}
		return data, err
	})
	if err != nil && ctx.Err() == nil && last != nil {
		return nil, last // it says more than a deadline does
	}
	return data, err
}
