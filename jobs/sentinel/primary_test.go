package sentinel

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
)

// go-redis peeks at any socket that it can reach, and would take a TLS session ticket for the start of a reply.
func TestAConnectionHidesItsSocket(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	dialer := tls.Dialer{Config: server.Client().Transport.(*http.Transport).TLSClientConfig}
	g := &Group{opts: &redis.FailoverOptions{Dialer: dialer.DialContext}, ctx: t.Context()}
	g.moveTo(view{primary: server.Listener.Addr().String()})
	c, err := g.dial(t.Context(), g.current())
	if err != nil {
		t.Fatal(err)
	}
	switch c.(type) {
	case syscall.Conn, interface{ NetConn() net.Conn }:
		t.Error("go-redis can reach the socket under TLS")
	}
	if err := c.Close(); err != nil {
		t.Error(err)
	}
}
