package vm

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// maxSlots bounds the processes and transfers, and maxConnections those to ports. Together they
// are below the control connection's own limit, so that files can always be saved.
const maxSlots, maxConnections = 48, 128

// takeSlot counts a process or a transfer, until release is called.
func (v *VM) takeSlot() (release func(), _ error) {
	select {
	case v.slots <- struct{}{}:
		return sync.OnceFunc(func() { <-v.slots }), nil
	default:
		return nil, ErrBusy
	}
}

// call is one request to the guest, on a stream of its own. When its context
// ends, the stream is closed, which fails whatever waits on it.
type call struct {
	*proto.Stream
	vm     *VM
	conn   *connection
	ctx    context.Context
	cancel context.CancelCauseFunc

	// unread is the rest of a Data frame, and last the frame that ended the data.
	unread []byte
	last   proto.Frame
}

// open sends a request, which is nil if its kind says all. The caller closes the call.
func (v *VM) open(ctx context.Context, kind proto.Kind, request any) (_ *call, err error) {
	c := &call{vm: v, conn: v.control.Load()}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	if c.Stream, err = c.conn.Open(c.ctx, kind); err == nil {
		// Closing fails only once the connection has, which the call reports.
		context.AfterFunc(c.ctx, func() { _ = c.Stream.Close() })
		if request == nil {
			err = c.Send(kind, nil)
		} else {
			err = c.SendJSON(kind, request)
		}
	}
	if err != nil {
		return nil, c.finish(err)
	}
	return c, nil
}

// openInSlot is open for a call that counts towards maxSlots.
func (v *VM) openInSlot(ctx context.Context, kind proto.Kind, request any) (*call, error) {
	release, err := v.takeSlot()
	if err != nil {
		return nil, err
	}
	return v.openHolding(ctx, kind, request, release)
}

// openHolding is open, and calls release once the call is over or has failed.
func (v *VM) openHolding(ctx context.Context, kind proto.Kind, request any, release func()) (*call, error) {
	c, err := v.open(ctx, kind, request)
	if err != nil {
		release()
		return nil, err
	}
	cancel := c.cancel
	c.cancel = func(cause error) {
		cancel(cause)
		release()
	}
	return c, nil
}

// Close abandons the call, unless it is over. It can be repeated.
func (c *call) Close() error {
	c.cancel(net.ErrClosed)
	return nil
}

// finish closes the call, and returns what its caller is told of err, which may be nil.
func (c *call) finish(err error) error {
	defer c.cancel(net.ErrClosed)
	return c.explain(err)
}

// explain turns an error of the stream into one for the caller. A guest that
// broke the protocol is destroyed, and one that broke a stream is connected anew.
func (c *call) explain(err error) error {
	switch reported, fromGuest := errors.AsType[*proto.Error](err); {
	case err == nil:
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case errors.Is(err, proto.ErrViolation):
		c.vm.end(err)
		return c.vm.Err()
	case errors.Is(err, proto.ErrBroken):
		return cmp.Or(c.vm.replace(c.ctx, c.conn), ErrInterrupted)
	case fromGuest:
		reported.Message = oneLine(reported.Message)
	}
	return err
}

// do makes a whole call. The exchange is all that follows the request.
func (v *VM) do(ctx context.Context, kind proto.Kind, request any, exchange func(*call) error) error {
	c, err := v.open(ctx, kind, request)
	if err != nil {
		return err
	}
	return c.finish(exchange(c))
}

// request makes a call that has no content either way and is safe to repeat, until it is answered.
func (v *VM) request(ctx context.Context, kind proto.Kind, request any) error {
	return await(ctx, func() error {
		for {
			if err := v.do(ctx, kind, request, (*call).ReceiveDone); !errors.Is(err, ErrInterrupted) {
				return err
			}
		}
	})
}

// maxAnswer bounds the bytes of all frames that ask gathers.
const maxAnswer = 4 << 20

// ErrTooMuch says that an answer would take too much memory.
var ErrTooMuch = errors.New("the answer is over 4 MiB; ask for less at once")

// ask makes a call that is safe to repeat, and that is answered with frames of one kind.
func ask[T any](ctx context.Context, open opener, kind proto.Kind, request any, answer proto.Kind) ([]T, error) {
	for {
		c, err := open(ctx, kind, request)
		var all []T
		if err == nil {
			all, err = receiveAll[T](c, answer)
			err = c.finish(err)
		}
		if !errors.Is(err, ErrInterrupted) {
			return all, err
		}
	}
}

type opener func(context.Context, proto.Kind, any) (*call, error)

func receiveAll[T any](c *call, kind proto.Kind) (all []T, _ error) {
	const overhead = 128 // so that tiny frames count too
	for size := 0; size <= maxAnswer; {
		frame, err := c.Receive()
		if err != nil {
			return nil, err
		} else if frame.Kind != kind {
			return all, frame.Outcome()
		}
		var item T
		if err := frame.Decode(&item); err != nil {
			return nil, err
		}
		all, size = append(all, item), size+len(frame.Payload)+overhead
	}
	return nil, ErrTooMuch
}

// askOne is ask for an answer of one frame.
func askOne[T any](ctx context.Context, v *VM, kind proto.Kind, request any, answer proto.Kind) (one T, _ error) {
	all, err := ask[T](ctx, v.openInSlot, kind, request, answer)
	if len(all) != 1 {
		return one, cmp.Or(err, errors.New("the guest gave no single answer"))
	}
	return all[0], err
}

// Read reads Data frames. It gives [io.EOF] at the first frame of another kind, which it leaves in last.
func (c *call) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		if c.last.Kind != 0 {
			return 0, io.EOF
		}
		switch frame, err := c.Receive(); {
		case err != nil:
			return 0, err
		case frame.Kind != proto.KindData:
			c.last = frame
		case len(frame.Payload) == 0: // such frames would never reach a reader's cap
			return 0, proto.Violationf("empty data frame")
		default:
			c.unread = frame.Payload
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// upload sends what produce writes as a byte stream.
func (c *call) upload(produce func(io.Writer) error) error {
	w := bufio.NewWriterSize(c.Writer(proto.KindData), proto.MaxData)
	// The writer remembers a broken stream, even if produce has hidden that error.
	if err := errors.Join(produce(w), w.Flush()); err != nil {
		return err
	}
	return c.Send(proto.KindEnd, nil)
}

// uploadIfAsked ends a call in which the guest may answer without the content.
func (c *call) uploadIfAsked(produce func(io.Writer) error) error {
	answer, err := c.Receive()
	if err != nil {
		return err
	}
	if answer.Kind != proto.KindReady {
		return answer.Outcome()
	}
	if err := c.upload(produce); err != nil {
		return err
	}
	return c.ReceiveDone()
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
