package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/rekindle-vm/rekindle/runner/network/web"
)

const httpPort, httpsPort = 80, 443

func isWebPort(port uint16) bool { return port == httpPort || port == httpsPort }

// inspection decides what becomes of one TCP connection to an allowed address. The host that the connection
// names matters if only a domain rule allows the address, if a secret may be bound to it, or if a proxy needs it.
// TLS is then passed on once its name has been checked, and is relayed only to the host of a secret. Plain HTTP
// is relayed, since each request names its own host.
type inspection struct {
	*egress
	dst   netip.AddrPort
	guest *guestConn
	// host is nil until it is dialled, and once it has been handed on. received reads from it.
	host     net.Conn
	received io.Reader
}

func (c *inspection) dial(ctx context.Context) (err error) {
	c.host, err = c.egress.dial(ctx, "tcp", c.dst)
	c.received = c.host
	return err
}

func (c *inspection) dropHost() {
	if c.host != nil {
		reset(c.host)
	}
	c.host = nil
}

func (c *inspection) serve() {
	port, secrets := c.dst.Port(), c.secrets()
	byName := c.dst.Addr() == ProxyAlias || c.policy.Load().onlyByName(c.dst)
	watched := len(secrets) > 0 && (port == httpPort || secrets.WatchPort(port) || c.watched.has(c.dst.Addr()))
	if !byName && !watched && c.host != nil {
		c.splice("", c.guest)
		return
	}
	sent, serverFirst := c.awaitFirstWord()
	if serverFirst { // as no web server is
		c.splice("", sent)
		return
	}
	opening, sent := web.Sniff(sent)
	if err := c.carry(opening, sent, secrets, byName); err != nil {
		what := "TCP to " + ruleFor(c.dst)
		if opening.Name != "" {
			what = fmt.Sprintf("TLS to %s:%d", opening.Name, port)
		}
		c.refusals.report(what, err)
	}
}

// awaitFirstWord returns what the guest sends, and reports whether the server has spoken or left before that.
func (c *inspection) awaitFirstWord() (sent io.Reader, serverFirst bool) {
	if c.host == nil {
		return c.guest, false
	}
	fromGuest, fromHost := readAhead(c.guest), readAhead(c.host)
	c.received = fromHost
	select {
	case <-fromGuest.begun:
		return fromGuest, len(fromGuest.first) == 0 // a guest that has only tried the port has nothing to check
	case <-fromHost.begun:
		return fromGuest, true
	}
}

var errNameless = errors.New("only a domain rule allows that address, so the connection must name that domain, in TLS or as the Host of HTTP; " +
	"to allow whatever is there, add the address to network.allow")

// carry returns an error if it has refused the connection.
func (c *inspection) carry(opening web.Opening, sent io.Reader, secrets web.Secrets, byName bool) error {
	name, port := opening.Name, c.dst.Port()
	if opening.Protocol == web.TLS && name == "" && secrets.Watch(c.dst.Addr().String(), port) {
		name = c.dst.Addr().String()
	}
	switch isTLS := opening.Protocol == web.TLS; {
	case opening.Protocol == web.HTTP && (byName || c.host == nil || secrets.WatchName(name)):
		c.relay(&web.Relay{Port: port}, name, sent)
		return nil
	case isTLS && (secrets.Watch(name, port) || opening.OffersHTTP && secrets.WatchName(name)):
		c.relay(&web.Relay{Port: port, Name: name, Authority: c.authority}, name, sent)
		return nil
	case byName && name == "" && (opening.Protocol != web.Other || isWebPort(port)):
		return errNameless
	case byName && isTLS && c.dst.Addr() != ProxyAlias:
		if err := c.policy.Load().checkSite(name, port); err != nil {
			return err
		}
	}
	if opening.Protocol == web.TLS && (secrets.WatchName(name) || name == "" && c.watched.has(c.dst.Addr()) && secrets.WatchPort(port)) {
		c.refusals.tell(fmt.Sprintf("Passed TLS to %s:%d on as it is, with no secret put in: it does not name a host and port that one is bound to.",
			cmp.Or(name, c.dst.Addr().String()), port))
	}
	if err := c.connect(name, opening.Protocol == web.TLS); err != nil {
		return err
	}
	c.splice(name, sent)
	return nil
}

// connect is for a connection that the proxy may have to carry.
func (c *inspection) connect(name string, isTLS bool) (err error) {
	if c.host != nil {
		return nil
	}
	ctx, host := c.guest.ctx, cmp.Or(name, c.dst.Addr().String())
	proxy := c.proxy.choose(host, c.dst.Port(), true)
	if proxy == nil || !isTLS {
		if c.dst.Addr() == ProxyAlias || c.dial(ctx) != nil {
			return errors.New("the runner cannot reach it without its proxy")
		}
		return nil
	}
	if err := c.checkProxied(ctx, host, c.dst.Port()); err != nil {
		return err
	}
	c.host, c.received, err = c.tunnel(ctx, proxy, fmt.Sprintf("%s:%d", host, c.dst.Port()))
	return err
}

// splice copies both ways, until the connection has ended.
func (c *inspection) splice(name string, sent io.Reader) {
	m := c.traffic.open(name, c.dst)
	proxy := &tcpProxy{guest: c.guest, host: c.host, sent: counted{sent, &m.sent}, received: counted{c.received, &m.received}, pauser: &c.pauser}
	c.host = nil
	proxy.run()
}

// aheadReader makes its first read at once, so that its start can be waited for.
type aheadReader struct {
	source io.Reader
	// begun is closed once first and err are set.
	begun chan struct{}
	first []byte
	err   error
}

func readAhead(source io.Reader) *aheadReader {
	r := &aheadReader{source: source, begun: make(chan struct{})}
	go func() {
		defer close(r.begun)
		var n int
		buf := make([]byte, 2<<10)
		n, r.err = source.Read(buf)
		r.first = buf[:n]
	}()
	return r
}

func (r *aheadReader) Read(p []byte) (int, error) {
	<-r.begun
	if n := copy(p, r.first); n > 0 {
		r.first = r.first[n:]
		return n, nil
	}
	if r.err != nil {
		return 0, r.err
	}
	return r.source.Read(p)
}
