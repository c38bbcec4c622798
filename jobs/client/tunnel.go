package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/rekindle-vm/rekindle/schemas"
)

// lingerTime bounds how long a closed tunnel tries to deliver its last bytes.
const lingerTime = 30 * time.Second

// Dial connects to a TCP port on the sandbox's localhost, whatever its network
// policy. ctx bounds only the connecting. The sandbox stays awake until the
// tunnel is closed. If nothing listens, the error is an [ErrUnavailable].
func (s *Sandbox) Dial(ctx context.Context, port int) (*Tunnel, error) {
	var conn *socket
	req := request{path: "/ports/" + strconv.Itoa(port), needsVM: true}
	err := s.client.retryRequest(ctx, req, func() (err error) {
		conn, err = s.openSocket(ctx, req)
		return err
	})
	if err != nil {
		return nil, err
	}
	return newTunnel(conn, tunnelAddr(net.JoinHostPort(s.id, strconv.Itoa(port)))), nil
}

// Tunnel is a TCP connection into a sandbox. It is not resumed if it drops: Read
// then fails, and never with [io.EOF].
type Tunnel struct {
	// Pipes supply the deadlines, which on a WebSocket would end it.
	in, out net.Conn
	broken  error // set before in is closed from its far end
	remote  net.Addr
	linger  func()
}

var _ net.Conn = (*Tunnel)(nil)

func newTunnel(conn *socket, remote net.Addr) *Tunnel {
	in, received := net.Pipe()
	out, toSend := net.Pipe()
	ctx, cancel := context.WithCancel(context.Background())
	t := &Tunnel{in: in, out: out, remote: remote}
	sent := make(chan struct{})
	t.linger = sync.OnceFunc(func() {
		go func() {
			defer cancel()
			select {
			case <-sent:
				_ = conn.Close(websocket.StatusNormalClosure, "") // best effort: it is closed either way
			case <-time.After(lingerTime):
				conn.drop()
			}
		}()
	})
	go func() {
		defer close(sent)
		defer discard(toSend)
		transmit(ctx, conn, toSend)
	}()
	go func() {
		t.broken = receiveInto(ctx, conn, received)
		discard(received)
		for err := t.broken; err == nil; { // only a reader hears the server close
			_, _, err = conn.receive(ctx)
		}
		conn.drop()
	}()
	return t
}

// transmit sends all of r, and then its end. A failure shows in the next Write and Read.
func transmit(ctx context.Context, conn *socket, r io.Reader) {
	for buf := make([]byte, pieceSize); ; {
		n, err := r.Read(buf)
		if err != nil {
			_ = conn.sendControl(ctx, schemas.Control{Type: schemas.ControlEOF})
			return
		}
		if conn.sendData(ctx, buf[:n]) != nil {
			return
		}
	}
}

// receiveInto returns nil once the guest has closed its direction.
func receiveInto(ctx context.Context, conn *socket, w io.Writer) error {
	for {
		data, control, err := conn.receive(ctx)
		switch {
		case websocket.CloseStatus(err) == websocket.StatusNormalClosure, control != nil && control.Type == schemas.ControlEOF:
			return nil
		case err != nil:
			return err
		case len(data) > 0:
			_, _ = w.Write(data) // fails once the tunnel is closed, and nobody wants the rest
		}
	}
}

func (t *Tunnel) Read(p []byte) (int, error) {
	n, err := t.in.Read(p)
	if errors.Is(err, io.EOF) && t.broken != nil {
		err = t.broken
	}
	return n, err
}

func (t *Tunnel) Write(p []byte) (int, error) { return t.out.Write(p) }

// CloseWrite tells the guest that no more is coming. Reading goes on.
func (t *Tunnel) CloseWrite() error { return t.out.Close() }

// Close ends both directions. As with TCP, what was written is still delivered.
func (t *Tunnel) Close() error {
	t.linger()
	return cmp.Or(t.in.Close(), t.out.Close())
}

// LocalAddr implements [net.Conn].
func (t *Tunnel) LocalAddr() net.Addr { return t.in.LocalAddr() }

// RemoteAddr is the sandbox's id and the port.
func (t *Tunnel) RemoteAddr() net.Addr { return t.remote }

// SetDeadline implements [net.Conn].
func (t *Tunnel) SetDeadline(at time.Time) error {
	return cmp.Or(t.SetReadDeadline(at), t.SetWriteDeadline(at))
}

// SetReadDeadline implements [net.Conn].
func (t *Tunnel) SetReadDeadline(at time.Time) error { return unlessEnded(t.in.SetReadDeadline(at)) }

// SetWriteDeadline implements [net.Conn].
func (t *Tunnel) SetWriteDeadline(at time.Time) error { return unlessEnded(t.out.SetWriteDeadline(at)) }

// unlessEnded ignores that a direction has ended: calls on it return at once, deadline or not.
func unlessEnded(err error) error {
	if errors.Is(err, io.ErrClosedPipe) {
		return nil
	}
	return err
}

type tunnelAddr string

func (tunnelAddr) Network() string  { return "sandbox" }
func (a tunnelAddr) String() string { return string(a) }
