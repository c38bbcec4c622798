package proto

import (
	"io"
	"net"
	"sync"
)

// maxEarly fits a socket's buffer, so that writing it does not wait for the guest.
const maxEarly = 64 << 10

// Early is the host's end of the first control connection, from before there is a guest. Calls
// that are made meanwhile are queued, up to a window each, and go out ahead of the greeting.
type Early struct {
	// writing is held by each write, and until the queue has gone out.
	writing sync.Mutex
	queue   []byte

	// attached is closed once conn is set, or never will be.
	attached  chan struct{}
	attaching sync.Once
	conn      Conn
}

// NewEarlyClient returns a client whose calls wait for [Early.Attach].
func NewEarlyClient() (*Client, *Early, error) {
	e := &Early{attached: make(chan struct{})}
	client, err := newClient(e, e.serves)
	return client, e, err
}

// ReadGreeting is [ReadGreeting], having first written what is queued, if e is not nil.
// Should that machine fail, it can be called again for another.
func (e *Early) ReadGreeting(conn io.ReadWriteCloser) (Conn, error) {
	if e == nil {
		return ReadGreeting(conn)
	}
	e.writing.Lock()
	head := e.queue[:min(len(e.queue), maxEarly)]
	e.writing.Unlock()
	if _, err := conn.Write(head); err != nil {
		return Conn{}, err
	}
	greeted, err := ReadGreeting(conn)
	greeted.sent = len(head)
	return greeted, err
}

// Attach has the calls go on over a guest's connection. Only the first call counts.
func (e *Early) Attach(conn Conn) {
	e.attaching.Do(func() {
		e.writing.Lock()
		rest := e.queue[conn.sent:]
		e.conn, e.queue = conn, nil
		close(e.attached)
		go func() {
			defer e.writing.Unlock()
			if len(rest) > 0 {
				_, _ = conn.Write(rest) // Reading fails too.
			}
		}()
	})
}

// serves gives a guest that has yet to greet the benefit of the doubt.
func (e *Early) serves(kind Kind) bool {
	select {
	case <-e.attached:
		return e.conn.Greeting.serves(kind)
	default:
		return true
	}
}

func (e *Early) Write(p []byte) (int, error) {
	e.writing.Lock()
	defer e.writing.Unlock()
	if e.conn.ReadWriteCloser != nil {
		return e.conn.Write(p)
	}
	e.queue = append(e.queue, p...)
	return len(p), nil
}

func (e *Early) Read(p []byte) (int, error) {
	if <-e.attached; e.conn.ReadWriteCloser == nil {
		return 0, net.ErrClosed
	}
	return e.conn.Read(p)
}

// Close closes the guest's connection, or gives up waiting for one.
func (e *Early) Close() error {
	if e.attaching.Do(func() { close(e.attached) }); e.conn.ReadWriteCloser == nil {
		return nil
	}
	return e.conn.Close()
}
