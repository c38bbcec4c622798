package network

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/runner/network/web"
)

var errTooManyRequests = fmt.Errorf("the task has %d under way that the runner relays, the most that a VM may; make fewer at once", maxRequests)

// relay hands the connection to package web, and closes it in good order afterwards.
func (c *inspection) relay(r *web.Relay, name string, sent io.Reader) {
	route := &relayRoute{inspection: c, transports: map[way]*http.Transport{}}
	defer route.close()
	r.Route = route
	m := c.traffic.open(name, c.dst)
	r.Serve(c.guest.ctx, &relayedConn{guestConn: c.guest, sent: counted{sent, &m.sent}, meter: m, pauser: &c.pauser, batches: newBatchWriter(c.guest)})

	// As for a server that has hung up: a reset would discard what the guest has yet to read.
	defer time.AfterFunc(lingerTimeout, c.guest.abort).Stop()
	if c.guest.ctx.Err() == nil && c.guest.CloseWrite() == nil && c.guest.SetDeadline(time.Time{}) == nil {
		_, _ = io.Copy(io.Discard, c.guest) // until it closes too
		c.guest.awaitClose()
	}
}

// relayedConn is a guest's connection as a relay sees it. During a pause it holds back data, as a [tcpProxy] does.
type relayedConn struct {
	*guestConn
	sent   io.Reader
	meter  *meter
	pauser *pauser

	writing sync.Mutex
	written int
	// batching begins once the connection is busy, and has large buffers.
	batching bool
	batches  *batchWriter
	closing  sync.Once
}

func (c *relayedConn) Read(p []byte) (int, error) {
	n, err := c.sent.Read(p)
	return n, cmp.Or(c.pauser.waitResumed(c.ctx), err)
}

func (c *relayedConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.written += len(p); !c.batching && c.written >= growAfter {
		c.batching = c.grow()
	}
	if c.meter.received.Add(int64(len(p))); c.batching {
		return c.batches.Write(p)
	}
	return c.guestConn.Write(p)
}

// SetWriteDeadline does nothing. TLS sets one as it closes, which would cut off the last batch.
func (*relayedConn) SetWriteDeadline(time.Time) error { return nil }

// Close waits until the guest has all that was written, and then interrupts its reader.
func (c *relayedConn) Close() error {
	c.closing.Do(func() {
		c.batches.wait()
		c.flush()
		_ = c.SetDeadline(time.Unix(1, 0)) // netstack's never fails
	})
	return nil
}

// relayRoute is a [web.Route]. The connections that it makes serve one of the guest's, and end with it.
type relayRoute struct {
	*inspection

	mu         sync.Mutex // also guards the inspection's host
	transports map[way]*http.Transport
}

type way struct{ proxied, http2 bool }

func (r *relayRoute) Secrets() web.Secrets { return r.secrets() }

func (r *relayRoute) Used(secret, host string) { r.traffic.noteSecret(secret, host, r.dst.Port()) }

func (r *relayRoute) Refused(what string, why error) {
	r.refusals.report(what, why)
}

func (r *relayRoute) Warn(sentence string) { r.refusals.tell(sentence) }

func (r *relayRoute) Admit() (done func(), _ error) {
	if !r.requests.tryAcquire() {
		return nil, errTooManyRequests
	}
	return r.requests.release, nil
}

func (r *relayRoute) Transport(ctx context.Context, to *url.URL, http2 bool) (http.RoundTripper, error) {
	name, port := to.Hostname(), r.dst.Port()
	proxy := r.proxy.choose(name, port, to.Scheme == "https")
	if proxy != nil {
		if err := r.checkProxied(ctx, name, port); err != nil {
			return nil, err
		}
	} else if policy := r.policy.Load(); policy.onlyByName(r.dst) {
		if err := policy.checkSite(name, port); err != nil {
			return nil, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	w := way{proxy != nil, http2}
	if r.transports[w] == nil {
		r.transports[w] = r.newTransport(proxy, http2)
	}
	return r.transports[w], nil
}

func (r *relayRoute) newTransport(proxy *url.URL, http2 bool) *http.Transport {
	t := &http.Transport{
		DialContext: r.dialByName, TLSClientConfig: &tls.Config{RootCAs: r.roots}, TLSHandshakeTimeout: dialTimeout,
		// A server that speaks only HTTP/1 gets a connection for each of the guest's streams.
		MaxIdleConns: 4, MaxIdleConnsPerHost: 4, IdleConnTimeout: 90 * time.Second,
		DisableCompression: true, MaxResponseHeaderBytes: 256 << 10,
		ForceAttemptHTTP2: http2, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20},
	}
	if proxy != nil {
		t.Proxy, t.DialContext = http.ProxyURL(proxy), r.dialUnchecked
		t.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
			if err := checkTunnel(resp); err != nil {
				return web.Refusal(err)
			}
			return nil
		}
	}
	return t
}

// dialByName looks the host up itself. It uses the connection that was made for the guest, if that leads there.
func (r *relayRoute) dialByName(ctx context.Context, _, address string) (conn net.Conn, err error) {
	name, _, _ := net.SplitHostPort(address) // the relay has joined them
	allowed, why := r.resolveFor(ctx, name, r.dst.Port())
	if len(allowed) == 0 {
		return nil, web.Refusal(why)
	}
	if conn := r.takeHost(slices.Contains(allowed, r.dst)); conn != nil {
		return buffered(conn), nil
	}
	for _, dst := range allowed[:min(len(allowed), 3)] {
		if conn, err = r.egress.dial(ctx, "tcp", dst); err == nil {
			return buffered(conn), nil
		}
	}
	return nil, err
}

// buffered saves system calls, since TLS reads one record at a time.
func buffered(conn net.Conn) net.Conn {
	return readingConn{conn, bufio.NewReaderSize(conn, smallBuffer)}
}

func (r *relayRoute) takeHost(wanted bool) net.Conn {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !wanted || r.host == nil {
		r.dropHost()
		return nil
	}
	conn := readingConn{r.host, r.received}
	r.host = nil
	return conn
}

func (r *relayRoute) close() {
	r.takeHost(false)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range r.transports {
		t.CloseIdleConnections()
	}
}

// readingConn is a connection that has been read from.
type readingConn struct {
	net.Conn
	reader io.Reader
}

func (c readingConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
