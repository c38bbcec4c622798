package proto

import (
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/hashicorp/yamux"
)

// maxCalls bounds the streams that the guest has yet to close, and so the
// memory that it can make the host hold: one window for each.
const maxCalls = 64

// muxConfig has no timer of any kind, because a VM may be paused for any time.
func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = math.MaxInt64
	config.StreamOpenTimeout = 0
	config.StreamCloseTimeout = 0
	config.MaxStreamWindowSize = window
	config.LogOutput = io.Discard
	return config
}

// Handler serves one call in a guest. Its error, or nil, is sent as the final
// Done, unless the handler has closed the stream.
type Handler func(request Frame, stream *Stream) error

// Serve is the guest's side of a control connection on which [Greeting] has
// been written. It returns once the connection has ended and all calls with it.
func Serve(conn io.ReadWriteCloser, handle Handler) error {
	session, err := yamux.Server(conn, muxConfig())
	if err != nil {
		return err
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	for {
		conn, err := session.Accept()
		if err != nil {
			return errors.Join(err, session.Close())
		}
		calls.Go(func() {
			stream := &Stream{conn: conn, expectRequest: true}
			request, err := stream.Receive()
			if err == nil {
				err = handle(request, stream)
			}
			// Either fails only if the call is already over.
			_, _ = stream.SendDone(err), stream.Close()
		})
	}
}

// Client is the host's side of a control connection. It trusts nothing it reads.
type Client struct {
	session *yamux.Session
}

// NewClient takes over a control connection from which [Greeting] has been read.
func NewClient(conn io.ReadWriteCloser) (*Client, error) {
	session, err := yamux.Client(newGuard(conn), muxConfig())
	if err != nil {
		return nil, err
	}
	return &Client{session: session}, nil
}

// Open starts a call. The caller sends the request, and closes the stream.
func (c *Client) Open() (*Stream, error) {
	if c.session.NumStreams() >= maxCalls {
		return nil, fmt.Errorf("the guest has left %d calls unfinished", maxCalls)
	}
	conn, err := c.session.Open()
	if err != nil {
		return nil, broken(err)
	}
	return &Stream{conn: conn}, nil
}

// Wait blocks until the connection has ended, and says why. The error wraps
// [ErrViolation] or [ErrBroken].
func (c *Client) Wait() error {
	// The guard lets no stream of the guest's through, so this can only fail.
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
func (c *Client) Close() error { return c.session.Close() }
