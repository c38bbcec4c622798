package web

import (
	"context"
	"net"
	"sync"
)

// These let package http serve a single connection.

// closeNotifier says when the server is done with a connection, even one that it has handed over.
type closeNotifier struct {
	net.Conn
	closed func()
}

func (c closeNotifier) Close() error {
	defer c.closed()
	return c.Conn.Close()
}

// oneListener accepts one connection, and then waits for its end.
type oneListener struct {
	ctx      context.Context
	conn     net.Conn
	accepted bool
}

func (l *oneListener) Accept() (net.Conn, error) {
	if l.accepted {
		<-l.ctx.Done()
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (*oneListener) Close() error     { return nil }
func (l *oneListener) Addr() net.Addr { return l.conn.LocalAddr() }

// bufferPool is an [httputil.BufferPool].
type bufferPool struct{ pool sync.Pool }

const bufferSize = 64 << 10

var buffers = bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

func (b *bufferPool) Get() []byte    { return b.pool.Get().(*[bufferSize]byte)[:] }
func (b *bufferPool) Put(buf []byte) { b.pool.Put((*[bufferSize]byte)(buf)) }
