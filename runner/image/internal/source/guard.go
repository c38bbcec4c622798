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
	"sync/atomic"
	"syscall"

	"golang.org/x/net/http/httpproxy"

	"github.com/rekindle-vm/rekindle/runner/network"
)

// A guard holds every request of a pull to the network policy: those to the
// registry, to its token server, and to wherever either redirects.
type guard struct {
	access
	// checked judges each address as it connects. open is for trusted hosts and the proxy.
	checked, open *http.Transport
}

// A refusal is the policy's reason against a host.
type refusal struct {
	host string
	why  error
}

func (r *refusal) Error() string {
	return fmt.Sprintf("refused a request to %.300s: %v", r.host, r.why)
}

func newGuard(a access) *guard {
	g := &guard{access: a, open: newTransport((&net.Dialer{Timeout: connectLimit}).DialContext)}
	g.checked = newTransport(g.dialChecked)
	proxyFor := httpproxy.FromEnvironment().ProxyFunc()
	g.open.Proxy = func(req *http.Request) (*url.URL, error) { return proxyFor(req.URL) }
	return g
}

func (g *guard) close() {
	g.checked.CloseIdleConnections()
	g.open.CloseIdleConnections()
}

func (g *guard) RoundTrip(req *http.Request) (*http.Response, error) {
	if g.trusts(req.URL.Host) {
		return g.open.RoundTrip(req)
	}
	if proxy, err := g.open.Proxy(req); proxy == nil && err == nil {
		return g.checked.RoundTrip(req)
	}
	if err := g.checkProxied(req.Context(), req.URL); err != nil {
		return nil, err
	}
	return g.open.RoundTrip(req)
}

// dialChecked judges the very address that is connected to, so that a name
// server gains nothing by changing its answer.
func (g *guard) dialChecked(ctx context.Context, protocol, host string) (net.Conn, error) {
	var allowed atomic.Bool
	dialer := net.Dialer{Timeout: connectLimit, Control: func(_, address string, _ syscall.RawConn) error {
		dst, err := netip.ParseAddrPort(address)
		if err == nil {
			err = network.CheckHostDial(dst, g.AllowNet)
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

// checkProxied judges a request whose host the proxy will look up for itself. Should
// it get another address, only a certificate can keep the request from going there.
func (g *guard) checkProxied(ctx context.Context, u *url.URL) error {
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
		if err := network.CheckHostDial(netip.AddrPortFrom(addr, uint16(port)), g.AllowNet); err != nil {
			return &refusal{u.Host, err}
		}
	}
	return nil
}
