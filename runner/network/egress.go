package network

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	dialTimeout   = 30 * time.Second
	lookupTimeout = 10 * time.Second
	// maxUnsent is how much the host's kernel queues for a peer that does not read.
	maxUnsent = 128 << 10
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
}

func newEgress(cfg Config) *egress {
	e := &egress{
		refusals: newRefusals(cfg.OnRefusal),
		dialer:   cfg.Dialer,
		resolver: cfg.Resolver,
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
	if e.policy.Load().checkDial(onHost(remote)) != nil {
		end()
	}
}

// permits asks the policy about an address of the guest's choosing, and reports a refusal.
func (e *egress) permits(protocol string, remote netip.AddrPort) bool {
	dst := onHost(remote)
	err := e.policy.Load().checkDial(dst)
	if err != nil {
		e.refusals.report(strings.ToUpper(protocol)+" to "+ruleFor(dst), err)
	}
	return err == nil
}

// dial connects to an address that permits has allowed.
func (e *egress) dial(ctx context.Context, protocol string, remote netip.AddrPort) (net.Conn, error) {
	if err := e.waitResumed(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return e.dialer.DialContext(ctx, protocol, onHost(remote).String())
}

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
