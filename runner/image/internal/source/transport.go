package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/rekindle-vm/rekindle/runner/network"
)

// idleTimeout ends a wait for a registry or a credential helper. A pull has
// no overall deadline, so a slow link can take as long as it needs.
const idleTimeout = 30 * time.Second

// connectTimeout ends a wait for a connection, or for its handshake.
const connectTimeout = 10 * time.Second

func newTransport(dial func(ctx context.Context, network, addr string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return idleTimeoutConn{conn}, nil
		},
		TLSHandshakeTimeout: connectTimeout,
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

// A policyTransport applies the network policy to every request of a pull: those to the
// registry, to its token server, and to wherever either redirects.
type policyTransport struct {
	access
	// checked applies the policy to each address as it connects. unchecked is for exempt hosts and the proxy.
	checked, unchecked *http.Transport
}

// A refusal says why the policy forbids a host.
type refusal struct {
	host string
	why  error
}

func (r *refusal) Error() string {
	return fmt.Sprintf("refused a request to %.300s: %v", r.host, r.why)
}

func newPolicyTransport(a access) *policyTransport {
	t := &policyTransport{access: a, unchecked: newTransport((&net.Dialer{Timeout: connectTimeout}).DialContext)}
	t.checked = newTransport(t.dialChecked)
	proxyFor := httpproxy.FromEnvironment().ProxyFunc()
	t.unchecked.Proxy = func(req *http.Request) (*url.URL, error) { return proxyFor(req.URL) }
	return t
}

func (t *policyTransport) close() {
	t.checked.CloseIdleConnections()
	t.unchecked.CloseIdleConnections()
}

func (t *policyTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.exempt(req.URL.Host) {
		return t.unchecked.RoundTrip(req)
	}
	if proxy, err := t.unchecked.Proxy(req); proxy == nil && err == nil {
		return t.checked.RoundTrip(req)
	}
	if err := t.checkProxied(req.Context(), req.URL); err != nil {
		return nil, err
	}
	return t.unchecked.RoundTrip(req)
}

// dialChecked checks the very address that is connected to, so that a name
// server gains nothing by changing its answer.
func (t *policyTransport) dialChecked(ctx context.Context, protocol, host string) (net.Conn, error) {
	var allowed atomic.Bool
	dialer := net.Dialer{Timeout: connectTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		dst, err := netip.ParseAddrPort(address)
		if err == nil {
			err = network.CheckHostDial(dst, t.AllowNet)
		}
		if err != nil {
			return &refusal{host, err}
		}
		allowed.Store(true)
		return nil
	}}
	conn, err := dialer.DialContext(ctx, protocol, host)
	// Of several addresses, the dialer reports only the first one's failure.
	if _, refused := errors.AsType[*refusal](err); refused && allowed.Load() {
		return nil, &net.OpError{Op: "dial", Net: protocol, Err: fmt.Errorf("no allowed address of %s answers", host)}
	}
	return conn, err
}

// checkProxied checks a request whose host the proxy will resolve for itself. The proxy
// may get another address, so a name requires HTTPS: the certificate then protects it.
func (t *policyTransport) checkProxied(ctx context.Context, u *url.URL) error {
	if _, err := netip.ParseAddr(u.Hostname()); err != nil && u.Scheme != "https" {
		return &refusal{u.Host, errors.New("through a proxy, a named host is reached only over HTTPS")}
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", cmp.Or(u.Port(), u.Scheme))
	if err != nil {
		return &refusal{u.Host, err}
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return &refusal{u.Host, errors.New("the runner finds no address for it, and so cannot tell where its proxy would connect")}
	} else if err != nil {
		return err
	}
	for _, addr := range addrs {
		if err := network.CheckHostDial(netip.AddrPortFrom(addr, uint16(port)), t.AllowNet); err != nil {
			return &refusal{u.Host, err}
		}
	}
	return nil
}
