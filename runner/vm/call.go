package vm

import (
	"context"
	"errors"
	"io"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// call runs one exchange with the guest on a stream of its own. When the
// context ends, the stream is closed, which makes the exchange fail.
func (v *VM) call(ctx context.Context, exchange func(*proto.Stream) error) error {
	stream, err := v.client.Open()
	if err != nil {
		return v.explain(err)
	}
	// Closing fails only once the connection has, which the exchange reports.
	hangUp := func() { _ = stream.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	err = exchange(stream)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return v.explain(err)
}

// request makes a call that has no content either way.
func (v *VM) request(ctx context.Context, kind proto.Kind) error {
	return await(ctx, func() error {
		return v.call(ctx, func(stream *proto.Stream) error {
			if err := stream.Send(kind, nil); err != nil {
				return err
			}
			return stream.ReceiveDone()
		})
	})
}

// download copies Data frames to w, and returns the first frame of another kind.
func download(stream *proto.Stream, w io.Writer) (proto.Frame, error) {
	for {
		frame, err := stream.Receive()
		if err != nil || frame.Kind != proto.KindData {
			return frame, err
		}
		if len(frame.Payload) == 0 {
			// Such frames would never reach a writer's cap.
			return frame, proto.Violationf("empty data frame")
		}
		if _, err := w.Write(frame.Payload); err != nil {
			return frame, err
		}
	}
}

// explain turns an error of an exchange into one for the caller. If the guest
// has gone or misbehaved, that is a LostError, and the VM ends.
func (v *VM) explain(err error) error {
	if errors.Is(err, proto.ErrBroken) || errors.Is(err, proto.ErrViolation) {
		v.end(err)
		<-v.gone
		return v.lost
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
