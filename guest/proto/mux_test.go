package proto

import (
	"errors"
	"io"
	"testing"
	"time"
)

// lingering is a connection whose Read and Close each return when they are told to.
type lingering struct {
	io.Writer
	closing, endRead, endClose chan struct{}
}

func (c lingering) Read([]byte) (int, error) {
	<-c.endRead
	return 0, io.EOF
}

func (c lingering) Close() error {
	close(c.closing)
	<-c.endClose
	return nil
}

// Blocked calls spin for as long as a session is shutting down.
func TestASessionsShutdownWaitsForNothing(t *testing.T) {
	conn := lingering{io.Discard, make(chan struct{}), make(chan struct{}), make(chan struct{})}
	client, err := NewClient(Conn{ReadWriteCloser: conn, Greeting: Greeting{Calls: []Kind{KindWatch}}})
	if err != nil {
		t.Fatal(err)
	}
	call, err := client.Open(t.Context(), KindWatch)
	if err != nil {
		t.Fatal(err)
	}
	failed, closed := make(chan error, 1), make(chan error)
	go func() { failed <- call.ReceiveDone() }()
	go func() { closed <- client.Close() }()
	if <-conn.closing; client.session.IsClosed() {
		t.Error("it has begun while its reader runs")
	}
	close(conn.endRead)
	select {
	case err := <-failed:
		if !errors.Is(err, ErrBroken) {
			t.Errorf("the call ended with %v", err)
		}
	case <-time.After(time.Minute):
		t.Error("the call waits for the connection to be closed")
	}
	close(conn.endClose)
	if err := <-closed; err != nil {
		t.Error(err)
	}
}
