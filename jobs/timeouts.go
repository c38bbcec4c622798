package jobs

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// A user waits for each request for a sandbox, and must learn within two seconds if something is down.
const (
	// answerTimeout is how long runners may be silent. It leaves natsTimeout to
	// find out whether they or NATS are to blame.
	answerTimeout = 1400 * time.Millisecond
	natsTimeout   = 300 * time.Millisecond
	// storeTimeout is how long a store may be silent.
	storeTimeout = answerTimeout + natsTimeout
	// hedgeDelay is how long runners may be silent before others are asked too.
	hedgeDelay = 200 * time.Millisecond
)

// reply is what came of asking one runner.
type reply[T any] struct {
	runner schemas.Runner
	answer T
	err    error
}

// hedge asks runners one after the other, for as long as its caller reads
// replies. Each hedgeDelay without one doubles the number that are being asked,
// so frozen runners cost little, however many there are.
func hedge[T any](ctx context.Context, runners []schemas.Runner, ask func(context.Context, schemas.Runner) (T, error)) iter.Seq[reply[T]] {
	return func(yield func(reply[T]) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		replies, unasked, pending := make(chan reply[T], len(runners)), runners, 0
		askMore := func(n int) {
			n = min(n, len(unasked))
			for _, runner := range unasked[:n] {
				go func() {
					answer, err := ask(ctx, runner)
					replies <- reply[T]{runner, answer, err}
				}()
			}
			unasked, pending = unasked[n:], pending+n
		}
		for askMore(1); pending > 0; {
			select {
			case r := <-replies:
				if pending--; !yield(r) {
					return
				}
				askMore(1)
			case <-time.After(hedgeDelay):
				askMore(pending)
			}
		}
	}
}

// checkNATS returns an error if NATS is why runners cannot be heard.
func (b *Backend) checkNATS(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, natsTimeout)
	defer cancel()
	if err := b.Queue.RoundTrip(ctx); err != nil {
		return errorf(ErrUnavailable, "NATS does not answer, so no runner can be reached: %w", err)
	}
	return nil
}

// withStoreTimeout bounds a call to a store, and names the store if it times out.
func withStoreTimeout(ctx context.Context, store string, call func(context.Context) error) error {
	deadline := time.Now().Add(storeTimeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	err := call(ctx)
	if errors.Is(classify(err), ErrUnavailable) && !time.Now().Before(deadline) {
		return errorf(ErrUnavailable, "%s does not answer: %w", store, err)
	}
	return err
}
