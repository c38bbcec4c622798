package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// serviceStart is how long after its start a service is waited for.
const serviceStart = time.Minute

var errRefusedUpgrade = errors.New("the WebSocket handshake has been refused")

func (s *Session) tunnel(w http.ResponseWriter, r *http.Request) error {
	port, err := strconv.ParseUint(r.PathValue("port"), 10, 16)
	if err != nil || port == 0 {
		return refusef(http.StatusUnprocessableEntity, "port: %q is not a number from 1 to 65535", r.PathValue("port"))
	}
	if err := needsUpgrade(r); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	var conn *websocket.Conn
	accept := func() (vm.Peer, error) {
		if conn = upgrade(w, r, cancel); conn == nil {
			return nil, errRefusedUpgrade
		}
		return &peer{ctx: ctx, conn: conn, left: cancel}, nil
	}
	for {
		err := s.box.Tunnel(ctx, uint16(port), accept)
		switch _, refused := errors.AsType[*proto.Error](err); {
		case conn != nil:
			hangUp(conn, r, err)
			return nil
		case errors.Is(err, errRefusedUpgrade):
			return nil
		case !refused:
			return err
		case !s.awaitService(ctx):
			return s.nobodyListens(port)
		}
	}
}

func (s *Session) nobodyListens(port uint64) error {
	detail := fmt.Sprintf("nothing in the sandbox listens on port %d", port)
	if s.service != nil {
		if exit := s.service.describe().Exit; exit != nil {
			detail += fmt.Sprintf(": its process \"service\" has ended with exit code %d; attach to it for its output", exit.ExitCode)
		}
	}
	return refusef(http.StatusBadGateway, "%s", detail)
}

// awaitService gives a service that has just started a moment to listen, since
// the connection may be the very one that woke the sandbox. It reports false if
// there is no such service.
func (s *Session) awaitService(ctx context.Context) bool {
	if s.service == nil || time.Since(s.service.info.StartedAt) > serviceStart {
		return false
	}
	select {
	case <-time.After(200 * time.Millisecond):
		return true
	case <-s.service.done:
	case <-ctx.Done():
	}
	return false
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
