package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/coder/websocket"

	"github.com/rekindle-vm/rekindle/jobs/internal/silence"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// pieceSize is the most that one message carries to the server: what WebSocket libraries take by default.
	pieceSize = 32 << 10
	// maxMessage bounds one message from the server.
	maxMessage = 4 << 20
	// closeBase plus an HTTP status is the code with which the server closes a WebSocket after an error.
	closeBase = 4000
)

// socket is a WebSocket whose binary messages are data, and whose text messages are a [schemas.Control].
type socket struct {
	*websocket.Conn
	client *Client
	header http.Header // of the answer that opened it
}

// openSocket makes one attempt to open a WebSocket at a path below the sandbox's own.
func (s *Sandbox) openSocket(ctx context.Context, req request) (_ *socket, err error) {
	c := s.client
	if req.path, err = s.path(req.path); err != nil {
		return nil, err
	}
	r, err := c.build(ctx, req)
	if err != nil {
		return nil, err
	}
	//nolint:bodyclose // the library owns the body
	conn, resp, err := websocket.Dial(ctx, r.URL.String(), &websocket.DialOptions{HTTPClient: &c.http, HTTPHeader: r.Header})
	if resp == nil {
		return nil, c.unreachable(err)
	}
	c.reached.Store(true)
	if err != nil {
		return nil, readProblem(resp)
	}
	conn.SetReadLimit(maxMessage)
	return &socket{Conn: conn, client: c, header: resp.Header}, nil
}

// receive returns the next message: data, or else a control.
func (s *socket) receive(ctx context.Context) ([]byte, *schemas.Control, error) {
	kind, data, err := s.Read(ctx)
	if err != nil {
		return nil, nil, s.broken(err)
	}
	if kind == websocket.MessageBinary {
		return data, nil, nil
	}
	var control schemas.Control
	if err := json.Unmarshal(data, &control); err != nil {
		return nil, nil, fmt.Errorf("%s does not answer as a Rekindle server does: %w", s.client.base.Redacted(), err)
	}
	return nil, &control, nil
}

// broken tells an error that the server sent from a dropped connection, which is worth a retry.
func (s *socket) broken(err error) error {
	closed, ok := errors.AsType[websocket.CloseError](err)
	switch {
	case errors.Is(err, silence.Err):
		return s.client.unreachable(silence.Err)
	case !ok:
		return s.client.unreachable(io.ErrUnexpectedEOF)
	case closed.Code == websocket.StatusGoingAway:
		return s.client.unreachable(closed)
	case closed.Code > closeBase:
		return &Problem{Status: int(closed.Code - closeBase), Detail: closed.Reason}
	}
	return fmt.Errorf("the server closed the connection: %w", closed)
}

func (s *socket) sendData(ctx context.Context, data []byte) error {
	return s.Write(ctx, websocket.MessageBinary, data)
}

func (s *socket) sendControl(ctx context.Context, control schemas.Control) error {
	data, err := json.Marshal(control)
	if err != nil {
		return err
	}
	return s.Write(ctx, websocket.MessageText, data)
}

// drop closes the connection without waiting for the other side.
func (s *socket) drop() { _ = s.CloseNow() } // fails only if it was closed before
