package data

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/schemas"
)

// hostOnly lets a task reach the test's own servers, and nothing else.
var hostOnly = schemas.Network{Allow: []string{"host.rekindle.internal"}}

// serve starts a server on loopback, and returns its URL as a guest sees it.
func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return strings.Replace(server.URL, "127.0.0.1", "host.rekindle.internal", 1)
}

func serveBytes(t *testing.T, content []byte) string {
	return serve(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(content) // the reader notices a failure
	})
}

// gate holds a task at a known point for as long as the test needs.
type gate struct {
	// command waits at the gate, in a guest's shell.
	command  string
	arrivals chan func()
}

func newGate(t *testing.T) *gate {
	g := &gate{arrivals: make(chan func())}
	g.command = "wget -q -O /dev/null " + serve(t, func(_ http.ResponseWriter, r *http.Request) {
		held, open := context.WithCancel(r.Context())
		defer open()
		select {
		case g.arrivals <- open:
			<-held.Done()
		case <-held.Done():
		}
	})
	return g
}

// await returns once the task is at the gate. Calling open lets it go on.
func (g *gate) await(t *testing.T, f *fleet, id string) (open func()) {
	t.Helper()
	ended, stop := context.WithCancel(waitTimeout(t))
	defer stop()
	go func() {
		_, _ = f.client.Wait(ended, id) // with or without an error, there is no more to wait for
		stop()
	}()
	select {
	case open = <-g.arrivals:
	case <-ended.Done():
		t.Fatalf("the task did not reach the gate:\n%s", f.describe(t, id))
	}
	return open
}
