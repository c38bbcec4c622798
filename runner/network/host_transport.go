package network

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
	"time"

	"golang.org/x/net/http/httpproxy"
)

const hostDialTimeout = 10 * time.Second

// A DialFunc makes the connections of an [http.Transport].
type DialFunc = func(ctx context.Context, protocol, addr string) (net.Conn, error)

// A HostTransport applies [CheckHostDial] to every request that the host makes on an
// owner's behalf. It uses the proxy that the environment names.
type HostTransport struct {
	// Exempt, if set before use, selects the hosts that are not checked.
	Exempt func(host string) bool

	allowNet []Range
	// checked applies the policy to each address as it connects. unchecked is for exempt hosts and the proxy.
	checked, unchecked *http.Transport
}

// A HostRefusal says why the policy forbids a host.
type HostRefusal struct {
	Host string
	why  error
}

func (r *HostRefusal) Error() string {
	return fmt.Sprintf("refused a request to %.300s: %v", r.Host, r.why)
}

// Reason is the refusal without the host.
func (r *HostRefusal) Reason() string { return r.why.Error() }

// NewHostTransport builds on transports from newTransport, which must connect only with the function that it is given.
func NewHostTransport(allowNet []Range, newTransport func(DialFunc) *http.Transport) *HostTransport {
	t := &HostTransport{allowNet: allowNet, unchecked: newTransport((&net.Dialer{Timeout: hostDialTimeout}).DialContext)}
	t.checked = newTransport(t.dialChecked)
	proxyFor := httpproxy.FromEnvironment().ProxyFunc()
	t.unchecked.Proxy = func(req *http.Request) (*url.URL, error) { return proxyFor(req.URL) }
	return t
}

// CloseIdleConnections closes the connections that carry no request.
func (t *HostTransport) CloseIdleConnections() {
	t.checked.CloseIdleConnections()
	t.unchecked.CloseIdleConnections()
}

// RoundTrip implements [http.RoundTripper].
func (t *HostTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.Exempt != nil && t.Exempt(req.URL.Host) {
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
func (t *HostTransport) dialChecked(ctx context.Context, protocol, host string) (net.Conn, error) {
	var allowed atomic.Bool
	dialer := net.Dialer{Timeout: hostDialTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		dst, err := netip.ParseAddrPort(address)
		if err == nil {
			err = CheckHostDial(dst, t.allowNet)
		}
		if err != nil {
			return &HostRefusal{host, err}
		}
		allowed.Store(true)
		return nil
	}}
	conn, err := dialer.DialContext(ctx, protocol, host)
	// Of several addresses, the dialer reports only the first one's failure.
	if _, refused := errors.AsType[*HostRefusal](err); refused && allowed.Load() {
		return nil, &net.OpError{Op: "dial", Net: protocol, Err: fmt.Errorf("no allowed address of %s answers", host)}
	}
	return conn, err
}

// checkProxied checks a request whose host the proxy will resolve for itself. The proxy
// may get another address, so a name requires HTTPS: the certificate then protects it.
func (t *HostTransport) checkProxied(ctx context.Context, u *url.URL) error {
	if _, err := netip.ParseAddr(u.Hostname()); err != nil && u.Scheme != "https" {
		return &HostRefusal{u.Host, errors.New("through a proxy, a named host is reached only over HTTPS")}
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", cmp.Or(u.Port(), u.Scheme))
	if err != nil {
		return &HostRefusal{u.Host, err}
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return &HostRefusal{u.Host, errors.New("the runner finds no address for it, and so cannot tell where its proxy would connect")}
	} else if err != nil {
		return err
	}
	for _, addr := range addrs {
		if err := CheckHostDial(netip.AddrPortFrom(addr, uint16(port)), t.allowNet); err != nil {
			return &HostRefusal{u.Host, err}
		}
	}
	return nil
}
