package attempt

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/internal/lease"
)

// storeTimeout is the longest outage of the chunk store that a call waits out.
// After that the call fails, since a wrong password looks like an outage.
const storeTimeout = 10 * time.Minute

// finalErrors are answers, and no sign of an outage.
var finalErrors = []error{
	ledger.ErrFenced, ledger.ErrFull, ledger.ErrSnapshotDropped, ledger.ErrNotFound, ledger.ErrConflict,
	checkpoint.ErrFull, checkpoint.ErrNotFound, jobs.ErrInvalid, jobs.ErrFull,
}

// Retry repeats a call through an outage, until it has an answer or ctx is done.
func Retry(ctx context.Context, call func() error) error {
	_, err := RetryValue(ctx, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// RetryValue is Retry for a call that returns a value.
func RetryValue[T any](ctx context.Context, call func() (T, error)) (T, error) {
	delays := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	value, err := backoff.RetryWithData(func() (T, error) {
		value, err := call()
		for _, final := range finalErrors {
			if errors.Is(err, final) {
				return value, backoff.Permanent(err)
			}
		}
		return value, err
	}, backoff.WithContext(delays, ctx))
	return value, CauseOr(ctx, err)
}

// retryingStore retries through outages of the chunk store. It does not retry
// a delete, since what that misses is swept later.
type retryingStore struct {
	checkpoint.Store
	lease *lease.Guard
}

func (a *Attempt) store() checkpoint.Store {
	return a.sharing.Guard(retryingStore{a.Host.Backend.ChunksFor(a.Spec.Owner), a.Lease})
}

func (s retryingStore) Put(ctx context.Context, name string, data []byte) error {
	_, err := retryStore(ctx, func(ctx context.Context) ([]byte, error) {
		if err := s.lease.Await(ctx); err != nil {
			return nil, err
		}
		return nil, s.Store.Put(ctx, name, data)
	})
	return err
}

func (s retryingStore) Get(ctx context.Context, name string) ([]byte, error) {
	return retryStore(ctx, func(ctx context.Context) ([]byte, error) { return s.Store.Get(ctx, name) })
}

func retryStore(ctx context.Context, call func(context.Context) ([]byte, error)) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	var last error
	data, err := RetryValue(limited, func() ([]byte, error) {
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
