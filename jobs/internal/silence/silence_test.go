package silence_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/internal/silence"
)

// server takes an hour over each request. Frozen, it accepts connections and answers no health check.
type server struct {
	frozen atomic.Bool
	probes atomic.Int32
	conns  chan net.Conn
	closed chan struct{}
}

func (s *server) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *server) Close() error   { close(s.closed); return nil }
func (s *server) Addr() net.Addr { return &net.TCPAddr{} }

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/healthz":
		if s.probes.Add(1); s.frozen.Load() {
			<-r.Context().Done()
		}
		return
	case "/upgrade":
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: test\r\n\r\n")
		_ = conn.SetReadDeadline(time.Now().Add(time.Hour))
		_, _ = io.Copy(io.Discard, conn)
		return
	case "/stream":
		_ = http.NewResponseController(w).Flush()
	case "/trickle":
		for range time.Hour / time.Second {
			_, _ = io.WriteString(w, ".")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(time.Second)
		}
		return
	}
	_, _ = io.Copy(io.Discard, r.Body)
	select {
	case <-time.After(time.Hour):
	case <-r.Context().Done():
	}
}

func TestTransport(t *testing.T) {
	for _, c := range []struct {
		name, path         string
		frozen, neverQuiet bool
		want               error
	}{
		{name: "a long call goes on", path: "/call"},
		{name: "and a quiet stream", path: "/stream"},
		{name: "and a quiet socket", path: "/upgrade"},
		{name: "a transfer that leaves no room for a probe goes on", path: "/trickle", frozen: true, neverQuiet: true},
		{name: "a call to a frozen server ends", path: "/call", frozen: true, want: silence.Err},
		{name: "and a stream", path: "/stream", frozen: true, want: silence.Err},
		{name: "and a socket", path: "/upgrade", frozen: true, want: silence.Err},
		{name: "a missing keep-alive counts though another server answers", path: "/stream", neverQuiet: true, want: silence.Err},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &server{conns: make(chan net.Conn), closed: make(chan struct{})}
				s.frozen.Store(c.frozen)
				serving := &http.Server{Handler: s}
				go func() { _ = serving.Serve(s) }()
				defer time.Sleep(time.Minute) // for the last probe to end
				defer func() { _ = serving.Close() }()
				transport := &silence.Transport{Health: "/healthz", Next: &http.Transport{
					DialContext: func(context.Context, string, string) (net.Conn, error) {
						near, far := net.Pipe()
						select {
						case s.conns <- far:
							return near, nil
						case <-s.closed:
							return nil, net.ErrClosed
						}
					},
				}}

				const callers = 3
				began, outcomes := time.Now(), make(chan error)
				for range callers {
					go func() { outcomes <- fetch(t.Context(), transport, c.path, c.neverQuiet) }()
				}
				for range callers {
					if err := <-outcomes; !errors.Is(err, c.want) {
						t.Errorf("got %v, want %v", err, c.want)
					}
				}
				if took := time.Since(began); c.want == nil && took < time.Hour || c.want != nil && (took < silence.Limit || took > silence.Limit*3/2) {
					t.Errorf("it ended after %s", took)
				}
				if n := s.probes.Load(); n > 3600/5 {
					t.Errorf("%d callers sent %d probes", callers, n)
				}
			})
		})
	}
}

func fetch(ctx context.Context, transport http.RoundTripper, path string, neverQuiet bool) error {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://server"+path, strings.NewReader(""))
	if err != nil {
		return err
	}
	if neverQuiet {
		r.Header.Set(silence.KeepAliveHeader, "true")
	}
	resp, err := transport.RoundTrip(r)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
