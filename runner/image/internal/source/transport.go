package source

import (
	"context"
	"net"
	"net/http"
	"path"
	"time"

	"github.com/rekindle-vm/rekindle/runner/network"
)

// idleTimeout ends a wait for a registry or a credential helper. A pull has
// no overall deadline, so a slow link can take as long as it needs.
const idleTimeout = 30 * time.Second

// handshakeTimeout ends a wait for a handshake.
const handshakeTimeout = 10 * time.Second

func newTransport(dial network.DialFunc) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, protocol, addr string) (net.Conn, error) {
			conn, err := dial(ctx, protocol, addr)
			if err != nil {
				return nil, err
			}
			return idleTimeoutConn{conn}, nil
		},
		TLSHandshakeTimeout: handshakeTimeout,
		MaxIdleConnsPerHost: parallelDownloads,
		DisableCompression:  true, // a digest covers the bytes as they are stored
	}
}

// sizeLimited bounds every reply but a blob. The library would read and decode
// a manifest of 100 MiB, from any registry that a task names.
type sizeLimited struct{ next http.RoundTripper }

func (t sizeLimited) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err == nil && !forBlob(req) {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxManifest)
	}
	return resp, err
}

// forBlob reports whether a request is for a layer or a configuration.
func forBlob(req *http.Request) bool {
	for req.Response != nil { // back through the redirects
		req = req.Response.Request
	}
	return req.Method == http.MethodGet && path.Base(path.Dir(req.URL.Path)) == "blobs"
}

// An idleTimeoutConn fails once it has carried nothing for a while.
type idleTimeoutConn struct{ net.Conn }

func (c idleTimeoutConn) Read(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(idleTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Write also extends the read that waits on an idle connection.
func (c idleTimeoutConn) Write(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(idleTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
