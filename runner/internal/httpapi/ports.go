package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/schemas"
)

// DialPort implements [api.SandboxHandler].
func (h *Handler) DialPort(w http.ResponseWriter, r *http.Request, in *api.PortInput) error {
	if err := needsUpgrade(r); err != nil {
		return err
	}
	port, err := h.Dial(r.Context(), uint16(in.Port))
	if err != nil {
		return err
	}
	defer port.Close() //nolint:errcheck // It never fails.
	ctx, stop := context.WithCancel(r.Context())
	defer stop()
	if conn := upgrade(w, r, stop); conn != nil {
		h.hangUp(r.Context(), conn, join(ctx, port, &peer{ctx: ctx, conn: conn, left: stop}))
	}
	return nil
}

// halfCloser is a connection whose two directions end separately.
type halfCloser interface {
	io.ReadWriter
	CloseWrite() error
}

// join copies both ways until both have ended, or one fails. The caller then closes both.
func join(ctx context.Context, a, b halfCloser) error {
	ended := make(chan error, 2)
	forward := func(to, from halfCloser) {
		_, err := io.Copy(to, from)
		if err == nil {
			err = to.CloseWrite()
		}
		ended <- err
	}
	go forward(a, b)
	go forward(b, a)
	for range 2 {
		select {
		case err := <-ended:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// peer is a WebSocket as a byte stream that can be half closed.
type peer struct {
	ctx    context.Context
	conn   *websocket.Conn
	left   func()
	unread []byte
}

func (p *peer) Read(buf []byte) (int, error) {
	for len(p.unread) == 0 {
		kind, message, err := p.conn.Read(context.Background())
		if err != nil {
			return 0, err
		}
		if kind == websocket.MessageBinary {
			p.unread = message
			continue
		}
		var c schemas.Control
		if json.Unmarshal(message, &c) != nil || c.Type != schemas.ControlEOF {
			return 0, errors.New("the only text message of a tunnel is eof")
		}
		// Only a read notices that the client has left.
		context.AfterFunc(p.conn.CloseRead(context.Background()), p.left)
		return 0, io.EOF
	}
	n := copy(buf, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

func (p *peer) Write(data []byte) (int, error) {
	return len(data), p.conn.Write(p.ctx, websocket.MessageBinary, data)
}

func (p *peer) CloseWrite() error {
	return wsjson.Write(p.ctx, p.conn, schemas.Control{Type: schemas.ControlEOF})
}
