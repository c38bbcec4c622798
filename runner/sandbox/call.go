package sandbox

import (
	"context"
	"errors"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// call runs one exchange with the guest on a stream of its own. When the
// context ends, the stream is closed, which makes the exchange fail.
func (s *Sandbox) call(ctx context.Context, exchange func(*proto.Stream) error) error {
	stream, err := s.client.Open()
	if err != nil {
		return s.explain(err)
	}
	// Closing fails only once the connection has, which the exchange reports.
	hangUp := func() { _ = stream.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	err = exchange(stream)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return s.explain(err)
}

// explain turns an error of an exchange into one for the caller. If the guest
// has gone or misbehaved, that is a LostError, and the sandbox ends.
func (s *Sandbox) explain(err error) error {
	if errors.Is(err, proto.ErrBroken) || errors.Is(err, proto.ErrViolation) {
		s.end(err)
		<-s.gone
		return s.lost
	}
	if reported, ok := errors.AsType[*proto.Error](err); ok {
		reported.Message = oneLine(reported.Message)
	}
	return err
}

// await returns f's error, or the context's as soon as that ends. A write to a
// guest that is paused, or does not read, cannot be interrupted: f then stays
// blocked until the guest goes on or is destroyed.
func await(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
