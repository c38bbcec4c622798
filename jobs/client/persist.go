package client

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// repeat calls try, which sends req, as often as req allows.
func (c *Client) repeat(ctx context.Context, req request, try func() error) error {
	return c.persist(ctx, c.callPatience, req.once, func(func()) error {
		err := try()
		if req.needsVM && errors.Is(err, ErrUnavailable) {
			return backoff.Permanent(err)
		}
		return err
	})
}

// persist repeats try through outages that last no longer than patience. A
// try that lasts, such as a follower's, calls recovered once it is served
// again, so that the next outage gets the whole of the patience.
func (c *Client) persist(ctx context.Context, patience time.Duration, once bool, try func(recovered func()) error) error {
	delays := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(100*time.Millisecond), backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(0))
	var began time.Time
	for {
		err := try(func() { began = time.Time{} })
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if final, ok := errors.AsType[*backoff.PermanentError](err); ok {
			return final.Err
		}
		if err == nil || patience <= 0 || !c.mayRepeat(err, once) {
			return err
		}
		if began.IsZero() {
			began = time.Now()
			delays.Reset()
			c.onOutage(err)
		} else if time.Since(began) > patience {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delays.NextBackOff()):
		}
	}
}

func (c *Client) mayRepeat(err error, once bool) bool {
	if _, ok := errors.AsType[*UnreachableError](err); !ok {
		return !once && errors.Is(err, ErrUnavailable)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return c.reached.Load() // nothing was sent
	}
	// At first contact, only a dropped connection may mend; a bad certificate, say, will not.
	return !once && (c.reached.Load() || dropped(err))
}

func dropped(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
