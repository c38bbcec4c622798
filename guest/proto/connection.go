package proto

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// Version rises only when a change leaves an older init unusable. A new call does not raise it.
const Version = 1

// A greeting is this prefix, a byte for the version, one for the number of calls, and their kinds.
const greetingPrefix = "rekindle "

// Greeting is the first thing that a guest writes on a control connection. It says what the guest can do.
type Greeting struct {
	Version byte
	// Calls are the requests that it serves.
	Calls []Kind
}

// Bytes is the greeting as it is sent.
func (g Greeting) Bytes() []byte {
	encoded := append([]byte(greetingPrefix), g.Version, byte(len(g.Calls)))
	for _, kind := range g.Calls {
		encoded = append(encoded, byte(kind))
	}
	return encoded
}

func (g Greeting) serves(kind Kind) bool { return slices.Contains(g.Calls, kind) }

// Conn is a control connection on which the guest has greeted the host.
type Conn struct {
	io.ReadWriteCloser
	Greeting Greeting
	// sent is how much of an [Early]'s queue it has carried.
	sent int
}

// ReadGreeting reads the guest's greeting from a fresh connection, and nothing more.
func ReadGreeting(conn io.ReadWriteCloser) (Conn, error) {
	prefix, counts := make([]byte, len(greetingPrefix)), make([]byte, 2)
	if _, err := io.ReadFull(conn, prefix); err != nil {
		return Conn{}, err
	}
	if string(prefix) != greetingPrefix {
		return Conn{}, fmt.Errorf("the guest greeted with %q: its initramfs is not this version's", prefix)
	}
	if _, err := io.ReadFull(conn, counts); err != nil {
		return Conn{}, err
	}
	greeting, calls := Greeting{Version: counts[0]}, make([]byte, counts[1])
	if greeting.Version != Version {
		return Conn{}, fmt.Errorf("the guest speaks protocol %d and this runner %d: its initramfs is not this version's", greeting.Version, Version)
	}
	_, err := io.ReadFull(conn, calls)
	for _, kind := range calls {
		greeting.Calls = append(greeting.Calls, Kind(kind))
	}
	return Conn{ReadWriteCloser: conn, Greeting: greeting}, err
}

const (
	// maxOpenStreams bounds the streams that the guest has yet to close, and so the
	// memory that it can make the host hold: one window for each.
	maxOpenStreams = 192
	// roomPoll is how often a call that waits for a stream looks again. yamux does not say when one has closed.
	roomPoll = 10 * time.Millisecond
)

// Handler serves one call in a guest. Its error, or nil, is sent as the final
// Done, unless the handler has closed the stream.
type Handler func(request Frame, stream *Stream) error

// Decode returns a handler that parses its request for serve.
func Decode[Request any](serve func(Request, *Stream) error) Handler {
	return func(frame Frame, stream *Stream) error {
		var request Request
		if err := frame.Decode(&request); err != nil {
			return err
		}
		return serve(request, stream)
	}
}

// Handlers are all that a guest can do, by the kind of the request.
type Handlers map[Kind]Handler

// Serve is the guest's side of a fresh control connection. It greets the host, and
// returns once the connection has ended and all calls with it.
func (h Handlers) Serve(conn io.ReadWriteCloser) error {
	if _, err := conn.Write(Greeting{Version, slices.Sorted(maps.Keys(h))}.Bytes()); err != nil {
		return errors.Join(err, conn.Close())
	}
	mux := newMuxConn(conn)
	defer mux.hangUp()
	session, err := yamux.Server(mux, muxConfig())
	if err != nil {
		return err
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	connected, disconnect := context.WithCancel(context.Background())
	defer disconnect()
	for {
		conn, err := session.Accept()
		if err != nil {
			return errors.Join(err, session.Close())
		}
		calls.Go(func() {
			stream := newStream(conn)
			stream.Connected = connected
			// Either fails only if the call is already over.
			_, _ = stream.SendDone(h.serveCall(stream)), stream.Close()
		})
	}
}

func (h Handlers) serveCall(stream *Stream) error {
	stream.expectRequest = true
	request, err := stream.Receive()
	if err != nil {
		return err
	}
	if handle := h[request.Kind]; handle != nil {
		return handle(request, stream)
	}
	return request.Unexpected()
}

// Client is the host's side of a control connection. It trusts nothing it reads.
type Client struct {
	session *yamux.Session
	hangUp  func()
	serves  func(Kind) bool
}

// NewClient takes over a control connection.
func NewClient(conn Conn) (*Client, error) { return newClient(conn, conn.Greeting.serves) }

func newClient(conn io.ReadWriteCloser, serves func(Kind) bool) (*Client, error) {
	mux := newMuxConn(newMuxFilter(conn))
	session, err := yamux.Client(mux, muxConfig())
	if err != nil {
		return nil, err
	}
	return &Client{session: session, hangUp: mux.hangUp, serves: serves}, nil
}

// Open opens the stream of a call, once the guest has left room for it. The caller sends
// the request, and closes the stream.
// The error wraps [errors.ErrUnsupported] if the guest's greeting did not list that kind.
func (c *Client) Open(ctx context.Context, kind Kind) (*Stream, error) {
	if !c.serves(kind) {
		return nil, fmt.Errorf("the guest serves no call of kind %d: %w", kind, errors.ErrUnsupported)
	}
	for c.session.NumStreams() >= maxOpenStreams && !c.session.IsClosed() {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(roomPoll):
		}
	}
	conn, err := c.session.Open()
	if err != nil {
		return nil, broken(err)
	}
	return newStream(conn), nil
}

// Wait blocks until the connection has ended, and says why. The error wraps
// [ErrViolation] or [ErrBroken].
func (c *Client) Wait() error {
	// The filter lets no stream of the guest's through, so this can only fail.
	_, err := c.session.Accept()
	switch {
	case errors.Is(err, ErrViolation):
		return err
	case errors.Is(err, yamux.ErrRecvWindowExceeded), errors.Is(err, yamux.ErrUnexpectedFlag):
		return Violationf("%s", err)
	}
	return fmt.Errorf("%w: %w", ErrBroken, err)
}

// Close ends the connection and every call on it.
func (c *Client) Close() error {
	c.hangUp()
	<-c.session.CloseChan()
	return c.session.Close()
}
