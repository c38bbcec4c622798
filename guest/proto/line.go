package proto

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	tokenSize = 16
	// maxStale is far more than the queues between a host and its guest can hold.
	maxStale = 64 << 20
)

// Line carries one control connection after another over a serial port.
//
// A serial port has no connections: neither end can count on learning that the other has
// left, perhaps in the middle of a frame. So the host asks for a new connection by sending
// a random token on a second port. The guest drops the old one and writes the token on the
// first port, and the host answers with the same. Each end discards all before the token.
//
// A template is saved halfway through that, so each of its clones needs only the answer.
//
// One goroutine at a time may call its methods.
type Line struct {
	Data interface {
		io.ReadWriter
		SetDeadline(time.Time) error
	}
	Reset io.ReadWriter

	current *lineConn
}

// parkingToken need not be random, since no task has had the line.
var parkingToken = []byte("\xffparked template")

// Dial is for the host. It ends the current connection and returns the next.
func (l *Line) Dial() (io.ReadWriteCloser, error) {
	token := make([]byte, tokenSize)
	rand.Read(token)
	if err := l.ask(token); err != nil {
		return nil, err
	}
	return l.answer(token)
}

// Park is the first half of a Dial. It leaves the guest silent, and waiting for the second.
func (l *Line) Park() error { return l.ask(parkingToken) }

// Resume is the second half, on the line of a parked guest's clone. It waits for nothing.
func (l *Line) Resume() (io.ReadWriteCloser, error) {
	l.next(nil)
	return l.answer(parkingToken)
}

func (l *Line) ask(token []byte) error {
	conn := l.next(token)
	if _, err := l.Reset.Write(token); err != nil {
		return err
	}
	return conn.synchronize()
}

func (l *Line) answer(token []byte) (io.ReadWriteCloser, error) {
	_, err := l.current.Write(token)
	return l.current, err
}

// Accept is for the guest. It waits for a Dial, and then ends the current connection and returns the next.
// A write on that waits for the host's answer.
func (l *Line) Accept() (io.ReadWriteCloser, error) {
	token := make([]byte, tokenSize)
	if _, err := io.ReadFull(l.Reset, token); err != nil {
		return nil, err
	}
	conn := l.next(token)
	_, err := l.Data.Write(token)
	return conn, err
}

func (l *Line) next(token []byte) *lineConn {
	if l.current != nil {
		_ = l.current.Close() // it fails only with the port, as the next write will
	}
	conn := &lineConn{line: l, in: bufio.NewReader(l.Data)}
	conn.synchronize = sync.OnceValue(func() error { return conn.skipPast(token) })
	l.current = conn
	return conn
}

// lineConn is one connection on a line.
type lineConn struct {
	line *Line
	in   *bufio.Reader
	// synchronize returns once the other end's token has been read.
	synchronize func() error

	// using is read-locked by each read and write, so that Close can wait for them.
	using   sync.RWMutex
	closed  bool
	closing sync.Once
}

// skipPast discards the input up to the end of a token, unless that is nil.
func (c *lineConn) skipPast(token []byte) error {
	for skipped := 0; token != nil; {
		stale, err := c.in.ReadSlice(token[0])
		if skipped += len(stale); skipped > maxStale {
			return Violationf("no new connection began in %d bytes", skipped)
		} else if errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil {
			return err
		}
		rest, err := c.in.Peek(tokenSize - 1)
		if err != nil {
			return err
		}
		if bytes.Equal(rest, token[1:]) {
			token = nil
			_, _ = c.in.Discard(len(rest)) // they are buffered
		}
	}
	return nil
}

func (c *lineConn) Read(p []byte) (int, error) {
	c.using.RLock()
	defer c.using.RUnlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	if err := c.synchronize(); err != nil {
		return 0, err
	}
	return c.in.Read(p)
}

func (c *lineConn) Write(p []byte) (int, error) {
	c.using.RLock()
	defer c.using.RUnlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	if err := c.synchronize(); err != nil {
		return 0, err
	}
	return c.line.Data.Write(p)
}

// Close returns once the connection has let go of the port, which stays open.
func (c *lineConn) Close() (err error) {
	c.closing.Do(func() {
		err = c.line.Data.SetDeadline(time.Unix(1, 0))
		c.using.Lock()
		defer c.using.Unlock()
		c.closed = true
		err = errors.Join(err, c.line.Data.SetDeadline(time.Time{}))
	})
	return err
}
