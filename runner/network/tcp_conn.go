package network

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

const (
	smallCopy = 8 << 10
	largeCopy = 128 << 10
	// growAfter is how many bytes in one direction make a connection busy.
	growAfter = 256 << 10
	// lingerTimeout is how long a guest gets to read the reply of a server that hung up on it.
	lingerTimeout = 5 * time.Second
)

// tcpProxy joins a guest's connection to the host's. A close of either direction
// passes through as a close, and a reset as a reset, so that neither end mistakes
// a truncated stream for a complete one.
type tcpProxy struct {
	guest *guestConn
	host  net.Conn
	// sent and received read from those two, from their first bytes on.
	sent, received io.Reader
	pauser         *pauser
}

// run returns when the connection has ended and the host's side is closed.
func (r *tcpProxy) run() {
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
		case <-time.After(lingerTimeout):
		}
	})
	<-r.guest.ctx.Done()
	if uploaded.Load() {
		_ = r.host.Close() // both directions have ended, so no data can be lost
	} else {
		reset(r.host)
	}
	copies.Wait()
}

// download returns once the guest has all the data, which a reset would discard.
func (r *tcpProxy) download() error {
	err := r.pipe(r.guest, r.received)
	r.guest.flush()
	if err != nil {
		return err
	}
	return r.guest.CloseWrite()
}

func (r *tcpProxy) upload() error {
	if err := r.pipe(r.host, r.sent); err != nil {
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
func (r *tcpProxy) pipe(dst io.Writer, src io.Reader) error {
	buf := make([]byte, smallCopy)
	for total := 0; ; {
		n, readErr := src.Read(buf)
		if err := r.pauser.waitResumed(r.guest.ctx); err != nil {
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
		if total += n; total >= growAfter && len(buf) < largeCopy && r.guest.grow() {
			buf = make([]byte, largeCopy)
		}
	}
}

// reset closes a connection with a TCP reset. That can fail only if it is broken already.
func reset(conn net.Conn) {
	if c, ok := conn.(*net.TCPConn); ok {
		_ = c.SetLinger(0)
	}
	_ = conn.Close()
}

// Every connection starts with small buffers, and a few busy ones get large
// ones. That bounds a VM's memory without slowing the usual big download.
const (
	smallBuffer     = 64 << 10
	largeBuffer     = 512 << 10
	maxLargeBuffers = 16
)

// Netstack keeps each write as a segment of about smallWrite bytes, yet counts
// only its data. So small writes get a limit of their own.
const (
	smallWrite     = 1 << 10
	maxSmallWrites = smallBuffer / smallWrite
)

const probeInterval = 30 * time.Second

// guestConn is a connection with the guest.
type guestConn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
	events   *waiter.Queue
	// ctx ends when the guest resets the connection, or on abort.
	ctx   context.Context
	abort context.CancelFunc
	gone  chan struct{}

	smallWrites int
	turns       turns

	mu      sync.Mutex // guards the buffers' size
	large   semaphore
	isLarge bool
}

func newGuestConn(ctx context.Context, endpoint tcpip.Endpoint, events *waiter.Queue, large semaphore) *guestConn {
	c := &guestConn{
		TCPConn:  gonet.NewTCPConn(events, endpoint),
		endpoint: endpoint, events: events, large: large, gone: make(chan struct{}),
	}
	c.ctx, c.abort = context.WithCancel(ctx)
	// Setting a size also stops netstack from growing it.
	c.setBuffers(smallBuffer)
	onError := waiter.NewFunctionEntry(waiter.EventErr, func(waiter.EventMask) {
		if c.state() == tcp.StateError {
			c.abort()
		}
	})
	events.EventRegister(&onError)
	context.AfterFunc(c.ctx, func() {
		endpoint.Abort()
		endpoint.Close()
		close(c.gone)
	})
	return c
}

// release frees the connection, resetting it if it is still open.
func (c *guestConn) release() {
	c.abort()
	<-c.gone
	if c.isLarge {
		c.large.release()
	}
}

func (c *guestConn) state() tcp.EndpointState { return tcp.EndpointState(c.endpoint.State()) }

func (c *guestConn) setBuffers(size int64) {
	c.endpoint.SocketOptions().SetSendBufferSize(size, true)
	c.endpoint.SocketOptions().SetReceiveBufferSize(size, true)
}

// grow enlarges the buffers unless too many are large already, and reports whether they are large.
func (c *guestConn) grow() bool {
	// The lock is busy during a flush, which must not hold up the other direction.
	if !c.mu.TryLock() {
		return false
	}
	defer c.mu.Unlock()
	if !c.isLarge && c.large.tryAcquire() {
		c.isLarge = true
		c.setBuffers(largeBuffer)
	}
	return c.isLarge
}

func (c *guestConn) Write(p []byte) (int, error) {
	c.turns.note(p, false)
	if len(p) < smallWrite {
		if c.smallWrites++; c.smallWrites%maxSmallWrites == 0 {
			c.flush()
		}
	}
	return c.TCPConn.Write(p)
}

// flush waits until the guest has acknowledged what was written. Netstack has
// no call for that, but signals when its buffer is under half full: for a
// buffer of two bytes, when it is empty.
func (c *guestConn) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	options := c.endpoint.SocketOptions()
	defer options.SetSendBufferSize(options.GetSendBufferSize(), true)
	options.SetSendBufferSize(2, true)
	c.await(waiter.WritableEvents, func() bool { return c.endpoint.Readiness(waiter.WritableEvents) != 0 })
}

// awaitClose waits, after the guest's FIN, for the connection to end. A guest
// that has closed its socket soon drops it silently, so it is probed:
// then it answers with a reset. Silence only means that it is paused.
func (c *guestConn) awaitClose() {
	if c.endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(probeInterval))) == nil &&
		c.endpoint.SetSockOptInt(tcpip.KeepaliveCountOption, math.MaxInt32) == nil {
		c.endpoint.SocketOptions().SetKeepAlive(true)
	}
	c.await(waiter.EventHUp, func() bool { return c.state() == tcp.StateClose || c.state() == tcp.StateError })
}

func (c *guestConn) await(mask waiter.EventMask, done func() bool) {
	entry, changed := waiter.NewChannelEntry(mask)
	c.events.EventRegister(&entry)
	defer c.events.EventUnregister(&entry)
	for c.ctx.Err() == nil && !done() {
		select {
		case <-changed:
		case <-c.ctx.Done():
		}
	}
}
