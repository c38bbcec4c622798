package source

import (
	"context"
	"net"
	"net/http"
	"path"
	"time"
)

// silenceLimit ends a wait for a registry or a credential helper. A pull has
// no overall deadline, so a slow link can take as long as it needs.
const silenceLimit = 30 * time.Second

// connectLimit ends a wait for a connection, or for its handshake.
const connectLimit = 10 * time.Second

func newTransport(dial func(ctx context.Context, network, addr string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return watchedConn{conn}, nil
		},
		TLSHandshakeTimeout: connectLimit,
		MaxIdleConnsPerHost: parallelDownloads,
		DisableCompression:  true, // a digest covers the bytes as they are stored
	}
}

// shortReplies bounds every reply but a blob. The library would read and decode
// a manifest of 100 MiB, from any registry that a task cares to name.
type shortReplies struct{ next http.RoundTripper }

func (t shortReplies) RoundTrip(req *http.Request) (*http.Response, error) {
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

// A watchedConn fails once it has carried nothing for a while.
type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(silenceLimit)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Write also extends the read that waits on an idle connection.
func (c watchedConn) Write(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(silenceLimit)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
