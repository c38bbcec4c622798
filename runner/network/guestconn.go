package network

import (
	"context"
	"math"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

// Every connection starts with narrow buffers, and a few busy ones get wide
// ones. That bounds a VM's memory without slowing the usual big download.
const (
	narrowBuffer = 64 << 10
	wideBuffer   = 512 << 10
	maxWide      = 16
)

// Netstack keeps each write as a segment of about smallWrite bytes, yet counts
// only its data. So small writes get a limit of their own.
const (
	smallWrite     = 1 << 10
	maxSmallWrites = narrowBuffer / smallWrite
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

	mu     sync.Mutex // guards the buffers' size
	wide   slots
	isWide bool
}

func newGuestConn(ctx context.Context, endpoint tcpip.Endpoint, events *waiter.Queue, wide slots) *guestConn {
	c := &guestConn{
		TCPConn:  gonet.NewTCPConn(events, endpoint),
		endpoint: endpoint, events: events, wide: wide, gone: make(chan struct{}),
	}
	c.ctx, c.abort = context.WithCancel(ctx)
	// Setting a size also stops netstack from growing it.
	c.setBuffers(narrowBuffer)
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
	if c.isWide {
		c.wide.release()
	}
}

func (c *guestConn) state() tcp.EndpointState { return tcp.EndpointState(c.endpoint.State()) }

func (c *guestConn) setBuffers(size int64) {
	c.endpoint.SocketOptions().SetSendBufferSize(size, true)
	c.endpoint.SocketOptions().SetReceiveBufferSize(size, true)
}

// widen grows the buffers if the VM has room, and says whether they are wide.
func (c *guestConn) widen() bool {
	// The lock is busy during a flush, which must not hold up the other direction.
	if !c.mu.TryLock() {
		return false
	}
	defer c.mu.Unlock()
	if !c.isWide && c.wide.tryTake() {
		c.isWide = true
		c.setBuffers(wideBuffer)
	}
	return c.isWide
}

func (c *guestConn) Write(p []byte) (int, error) {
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
// that has closed its socket soon forgets it without a word, so it is probed:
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
