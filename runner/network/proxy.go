package network

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"golang.org/x/net/http/httpproxy"

	"github.com/rekindle-vm/rekindle/runner/network/web"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Proxy is the one that a host's web traffic must go through. A nil Proxy is none.
type Proxy struct {
	config httpproxy.Config
	// Trusted lets it be asked for a name that the host cannot look up, and so cannot check the addresses of.
	Trusted bool
}

// NewProxy returns nil if the config names none.
func NewProxy(config httpproxy.Config, trusted bool) *Proxy {
	if config.HTTPProxy == "" && config.HTTPSProxy == "" {
		return nil
	}
	return &Proxy{config, trusted}
}

// ProxyFromEnvironment reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
func ProxyFromEnvironment(trusted bool) *Proxy {
	return NewProxy(*httpproxy.FromEnvironment(), trusted)
}

func (p *Proxy) trusted() bool { return p != nil && p.Trusted }

// choose returns nil if a host is to be reached directly.
func (p *Proxy) choose(name string, port uint16, secure bool) *url.URL {
	if p == nil || name == HostName || name == HostAlias.String() {
		return nil
	}
	target := &url.URL{Scheme: "http", Host: fmt.Sprintf("%s:%d", name, port)}
	if secure {
		target.Scheme = "https"
	}
	proxy, _ := p.config.ProxyFunc()(target) // it fails only under CGI
	return proxy
}

// mayCarry reports whether a connection has to name its host before it is known how to get there.
func (p *Proxy) mayCarry(dst netip.AddrPort, secrets web.Secrets) bool {
	port := dst.Port()
	return dst.Addr() == ProxyAlias || (isWebPort(port) || secrets.WatchPort(port)) && p.choose(dst.Addr().String(), port, port != httpPort) != nil
}

// checkProxied requires all of a host's addresses to be allowed, since the proxy may choose any.
func (e *egress) checkProxied(ctx context.Context, name string, port uint16) error {
	_, why := e.resolveFor(ctx, name, port)
	switch policy := e.policy.Load(); {
	case !errors.Is(why, errUnresolved):
		return why
	case !e.proxy.Trusted:
		return fmt.Errorf("%w, and so cannot tell where its proxy would connect; it needs --trust-proxy", why)
	case slices.ContainsFunc(policy.rules, func(r schemas.NetRule) bool { return r.Public && portsOverlap(r.Port, port) }):
		return nil
	default:
		return policy.checkSite(name, port)
	}
}

var errNoProxy = errors.New("the runner cannot reach its proxy")

// tunnel has the proxy connect to an address. What comes from there is to be read from received.
func (e *egress) tunnel(ctx context.Context, proxy *url.URL, address string) (conn net.Conn, received io.Reader, err error) {
	port := cmp.Or(proxy.Port(), map[string]string{"http": "80", "https": "443"}[proxy.Scheme])
	if conn, err = e.dialUnchecked(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), port)); err != nil {
		return nil, nil, errNoProxy
	}
	if proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), RootCAs: e.roots})
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	opened := conn
	keep := context.AfterFunc(ctx, func() { reset(opened) })
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if password, _ := proxy.User.Password(); proxy.User != nil {
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	}
	answers := bufio.NewReader(conn)
	if req.Write(conn) != nil {
		return nil, nil, errNoProxy
	}
	resp, err := http.ReadResponse(answers, req) //nolint:bodyclose // Its body is the tunnel.
	if err != nil {
		return nil, nil, errNoProxy
	}
	if err := checkTunnel(resp); err != nil {
		return nil, nil, err
	}
	keep()
	return conn, answers, nil
}

func checkTunnel(resp *http.Response) error {
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the runner's proxy answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return nil
}
