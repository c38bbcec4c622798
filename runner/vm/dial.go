package vm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Conn is a [net.Conn] to a TCP port of the guest. A deadline that passes closes it.
type Conn struct {
	call     *call
	port     uint16
	watching sync.Once

	mu                          sync.Mutex
	readDeadline, writeDeadline *time.Timer
}

// Dial connects to a TCP port on the guest's localhost, whatever its network policy. The context
// bounds the dial alone. If nothing listens, the error wraps [syscall.ECONNREFUSED].
func (v *VM) Dial(ctx context.Context, port uint16) (*Conn, error) {
	life, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { cancel(ctx.Err()) })
	defer stop()
	c, err := v.openConnection(life, proto.KindDial, proto.Port(port))
	if err != nil {
		return nil, err
	}
	answer, err := c.Receive()
	if err == nil && answer.Kind != proto.KindReady {
		err = cmp.Or(answer.Outcome(), answer.Unexpected())
	}
	if err != nil {
		return nil, c.finish(err)
	}
	return &Conn{call: c, port: port}, nil
}

// connectionWait is how long a connection waits for its turn.
const connectionWait = 30 * time.Second

// openConnection is open for a call that counts towards maxConnections.
func (v *VM) openConnection(ctx context.Context, kind proto.Kind, request any) (*call, error) {
	select {
	case v.connections <- struct{}{}:
		return v.openHolding(ctx, kind, request, sync.OnceFunc(func() { <-v.connections }))
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(connectionWait):
		return nil, ErrNoConnection
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.call.Read(p)
	if errors.Is(err, io.EOF) {
		if c.call.last.Kind == proto.KindEnd {
			c.watching.Do(func() { go c.awaitOutcome() })
			return n, io.EOF
		}
		err = cmp.Or(c.call.last.Outcome(), io.ErrUnexpectedEOF)
	}
	return n, c.call.explain(err)
}

// awaitOutcome makes writes fail if the server, which has sent its last, will not read either.
func (c *Conn) awaitOutcome() {
	if err := c.call.explain(c.call.ReceiveDone()); err != nil {
		c.call.cancel(err)
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.call.Writer(proto.KindData).Write(p)
	return n, c.call.explain(err)
}

// CloseWrite tells the server that no more will be sent.
func (c *Conn) CloseWrite() error { return c.call.explain(c.call.Send(proto.KindEnd, nil)) }

// Close implements [net.Conn]. What has been written still reaches the guest.
func (c *Conn) Close() error { return errors.Join(c.SetDeadline(time.Time{}), c.call.Close()) }

// LocalAddr implements [net.Conn]. The guest chooses the port, and does not tell.
func (*Conn) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// RemoteAddr implements [net.Conn].
func (c *Conn) RemoteAddr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(c.port)}
}

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error { return c.closeAt(&c.readDeadline, t) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.closeAt(&c.writeDeadline, t) }

func (c *Conn) closeAt(timer **time.Timer, deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if *timer != nil {
		(*timer).Stop()
	}
	if !deadline.IsZero() {
		*timer = time.AfterFunc(time.Until(deadline), func() { c.call.cancel(os.ErrDeadlineExceeded) })
	}
	return nil
}
