package network

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

const (
	narrowCopy = 8 << 10
	wideCopy   = 128 << 10
	// widenAfter is how many bytes in one direction make a connection busy.
	widenAfter = 256 << 10
	// lastWords is how long a guest gets to read the reply of a server that hung up on it.
	lastWords = 5 * time.Second
)

// relay joins a guest's connection to the host's. A close of either direction
// passes through as a close, and a reset as a reset, so that neither end takes
// a cut-off stream for a whole one.
type relay struct {
	guest *guestConn
	host  net.Conn
	gate  *gate
}

// run returns when the connection has ended and the host's side is closed.
func (r *relay) run() {
	var (
		copies     sync.WaitGroup
		uploaded   atomic.Bool
		downloaded = make(chan struct{})
	)
	copies.Go(func() {
		defer close(downloaded)
		if r.download() != nil {
			r.guest.abort()
		}
	})
	copies.Go(func() {
		defer r.guest.abort()
		if r.upload() == nil {
			uploaded.Store(true)
			r.guest.awaitClose()
			return
		}
		select {
		case <-downloaded:
		case <-r.guest.ctx.Done():
		case <-time.After(lastWords):
		}
	})
	<-r.guest.ctx.Done()
	if uploaded.Load() {
		_ = r.host.Close() // nobody is left to tell
	} else {
		reset(r.host)
	}
	copies.Wait()
}

// download returns once the guest has all the data, which a reset would discard.
func (r *relay) download() error {
	err := r.pipe(r.guest, r.host)
	r.guest.flush()
	if err != nil {
		return err
	}
	return r.guest.CloseWrite()
}

func (r *relay) upload() error {
	if err := r.pipe(r.host, r.guest); err != nil {
		return err
	}
	// Netstack reports a reset to one caller only; to the other it looks like the end.
	if r.guest.state() == tcp.StateError {
		r.guest.abort()
		return net.ErrClosed
	}
	if host, ok := r.host.(interface{ CloseWrite() error }); ok {
		return host.CloseWrite()
	}
	return nil
}

// pipe copies until src ends. During a pause it holds back data and the end alike.
func (r *relay) pipe(dst io.Writer, src io.Reader) error {
	buf := make([]byte, narrowCopy)
	for total := 0; ; {
		n, readErr := src.Read(buf)
		if err := r.gate.pass(r.guest.ctx); err != nil {
			return err
		}
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		} else if readErr != nil {
			return readErr
		}
		if total += n; total >= widenAfter && len(buf) < wideCopy && r.guest.widen() {
			buf = make([]byte, wideCopy)
		}
	}
}

// reset breaks a connection off. That can fail only if it is broken already.
func reset(conn net.Conn) {
	if c, ok := conn.(*net.TCPConn); ok {
		_ = c.SetLinger(0)
	}
	_ = conn.Close()
}
