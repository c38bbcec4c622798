package network

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/network/web"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	dialTimeout   = 30 * time.Second
	lookupTimeout = 10 * time.Second
	// maxUnsent is how much the host's kernel queues for a peer that does not read.
	maxUnsent   = 128 << 10
	maxWatched  = 256
	maxRequests = 256
)

// egress makes every connection and lookup that the host does on behalf of a VM.
type egress struct {
	pauser
	policy atomic.Pointer[policy]
	// open maps each connection's address, by pointer, to the function that ends it.
	open     sync.Map
	refusals *refusals
	dialer   Dialer
	resolver Resolver
	proxy    *Proxy
	traffic  traffic

	secrets   func() web.Secrets
	authority *web.Authority
	roots     *x509.CertPool
	// watched holds the addresses that the hosts of secrets have resolved to.
	watched *recentSet[netip.Addr]
	// requests counts those that are being relayed.
	requests semaphore
}

func newEgress(cfg Config) *egress {
	e := &egress{
		refusals:  newRefusals(cfg.OnRefusal),
		dialer:    cfg.Dialer,
		resolver:  cfg.Resolver,
		proxy:     cfg.Proxy,
		secrets:   cfg.Secrets,
		authority: cfg.Authority,
		roots:     cfg.Roots,
		watched:   newRecentSet[netip.Addr](maxWatched),
		requests:  make(semaphore, maxRequests),
	}
	if e.secrets == nil {
		e.secrets = func() web.Secrets { return nil }
	}
	policy := newPolicy(cfg.Rules, cfg.AllowNet)
	if e.policy.Store(policy); cfg.Restored.Rules == policy.id() {
		for _, addr := range cfg.Restored.Resolved {
			policy.resolved.add(addr)
		}
	}
	if e.dialer == nil {
		e.dialer = &net.Dialer{Control: limitUnsent}
	}
	if e.resolver == nil {
		e.resolver = net.DefaultResolver
	}
	return e
}

func (e *egress) setRules(rules []schemas.NetRule) {
	old := e.policy.Load()
	if slices.Equal(old.rules, rules) {
		return
	}
	next := newPolicy(rules, old.allowNet)
	// It is unknown which name led to which address.
	if !slices.ContainsFunc(old.rules, func(r schemas.NetRule) bool { return r.Domain != "" && !slices.Contains(rules, r) }) {
		next.resolved = old.resolved
	}
	e.policy.Store(next)
	for remote, end := range e.open.Range {
		e.endUnlessAllowed(*remote.(*netip.AddrPort), end.(func()))
	}
}

// track has a connection ended as soon as the rules no longer allow it, until untrack is called.
func (e *egress) track(remote netip.AddrPort, end func()) (untrack func()) {
	e.open.Store(&remote, end)
	e.endUnlessAllowed(remote, end) // they may have changed during the dial
	return func() { e.open.Delete(&remote) }
}

func (e *egress) endUnlessAllowed(remote netip.AddrPort, end func()) {
	if e.checkDial("tcp", onHost(remote)) != nil {
		end()
	}
}

func (e *egress) checkDial(protocol string, dst netip.AddrPort) error {
	if dst.Addr() == ProxyAlias && e.proxy.trusted() {
		if protocol == "tcp" && isWebPort(dst.Port()) {
			return nil // the name that it asks for is checked
		}
		return errors.New("only the runner's proxy knows that host, and it carries only HTTP and HTTPS, on ports 80 and 443")
	}
	policy := e.policy.Load()
	if err := policy.checkDial(dst); err != nil || protocol == "tcp" || dst.Port() != httpsPort {
		return err
	}
	if policy.onlyByName(dst) || e.watched.has(dst.Addr()) {
		return errors.New("the host that HTTP/3 names cannot be checked, and no secret can be put in it; programs go on over TCP")
	}
	return nil
}

// permits asks the policy about an address of the guest's choosing, and reports a refusal.
func (e *egress) permits(protocol string, remote netip.AddrPort) bool {
	dst := onHost(remote)
	err := e.checkDial(protocol, dst)
	if err != nil {
		e.refusals.report(strings.ToUpper(protocol)+" to "+ruleFor(dst), err)
	}
	return err == nil
}

// dial connects to an address that permits has allowed.
func (e *egress) dial(ctx context.Context, protocol string, remote netip.AddrPort) (net.Conn, error) {
	return e.dialUnchecked(ctx, protocol, onHost(remote).String())
}

func (e *egress) dialUnchecked(ctx context.Context, protocol, address string) (net.Conn, error) {
	if err := e.waitResumed(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return e.dialer.DialContext(ctx, protocol, address)
}

// resolveFor returns the addresses of a host at which the guest may reach a port. If there is another, why says what is wrong with it.
func (e *egress) resolveFor(ctx context.Context, name string, port uint16) (allowed []netip.AddrPort, why error) {
	policy := e.policy.Load()
	if addr, err := netip.ParseAddr(name); err == nil {
		dst := onHost(netip.AddrPortFrom(addr, port))
		if err := policy.check(dst, nil); err != nil {
			return nil, err
		}
		return []netip.AddrPort{dst}, nil
	}
	if err := policy.checkName(name); err != nil && name != HostName {
		return nil, err
	}
	found, err := e.lookup(ctx, name)
	if err != nil || len(found) == 0 {
		return nil, errUnresolved
	}
	for _, addr := range found {
		dst := netip.AddrPortFrom(addr.Unmap(), port)
		var named []uint16
		if policy.checkSite(name, port) == nil && !dst.Addr().IsLoopback() {
			named = []uint16{port}
		}
		if err := policy.check(dst, named); err != nil {
			why = fmt.Errorf("it resolves to %s, and %w", dst.Addr(), err)
		} else {
			allowed = append(allowed, dst)
		}
	}
	return allowed, why
}

var errUnresolved = errors.New("the runner finds no address for it")

// lookup resolves a name that the policy has allowed.
func (e *egress) lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	if name == HostName {
		return []netip.Addr{loopback}, nil
	}
	if err := e.waitResumed(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return e.resolver.LookupNetIP(ctx, "ip4", name+".")
}

// noteName remembers what an address was given out for.
func (e *egress) noteName(name string, addr netip.Addr) {
	if e.traffic.noteName(name, addr); e.secrets().WatchName(name) {
		e.watched.add(addr)
	}
}

// onHost translates an address that the guest dialled into the host's.
func onHost(remote netip.AddrPort) netip.AddrPort {
	if remote.Addr() == HostAlias {
		return netip.AddrPortFrom(loopback, remote.Port())
	}
	return remote
}

// limitUnsent keeps stalled uploads from taking megabytes of kernel memory
// each. Unlike a fixed buffer size, it leaves fast ones their full window.
func limitUnsent(network, _ string, conn syscall.RawConn) error {
	if !strings.HasPrefix(network, "tcp") {
		return nil
	}
	return conn.Control(func(fd uintptr) {
		// A kernel without the option still has its own, wider limit.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
	})
}

// pauser holds traffic back while a VM is paused. The zero value is not paused.
type pauser struct {
	mu      sync.Mutex
	resumed chan struct{} // nil unless paused
}

func (p *pauser) pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resumed == nil {
		p.resumed = make(chan struct{})
	}
}

func (p *pauser) resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resumed != nil {
		close(p.resumed)
		p.resumed = nil
	}
}

func (p *pauser) paused() bool { return p.current() != nil }

// waitResumed blocks during a pause. It fails if the context has ended.
func (p *pauser) waitResumed(ctx context.Context) error {
	for resumed := p.current(); resumed != nil && ctx.Err() == nil; resumed = p.current() {
		select {
		case <-resumed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// current returns a channel that is closed when the current pause ends, or nil.
func (p *pauser) current() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.resumed
}
