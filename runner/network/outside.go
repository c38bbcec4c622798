package network

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	dialTimeout   = 30 * time.Second
	lookupTimeout = 10 * time.Second
	// maxUnsent is how much the host's kernel queues for a peer that does not read.
	maxUnsent = 128 << 10
)

// outside is the one way from a VM to the world.
type outside struct {
	gate
	policy   *policy
	refusals *refusals
	dialer   Dialer
	resolver Resolver
}

func newOutside(cfg Config) *outside {
	o := &outside{
		policy:   newPolicy(cfg.Rules, cfg.AllowNet),
		refusals: newRefusals(cfg.OnRefusal),
		dialer:   cfg.Dialer,
		resolver: cfg.Resolver,
	}
	if o.dialer == nil {
		o.dialer = &net.Dialer{Control: limitUnsent}
	}
	if o.resolver == nil {
		o.resolver = net.DefaultResolver
	}
	return o
}

// permits asks the policy about an address of the guest's choosing, and reports a refusal.
func (o *outside) permits(protocol string, remote netip.AddrPort) bool {
	dst := onHost(remote)
	err := o.policy.checkDial(dst)
	if err != nil {
		o.refusals.report(strings.ToUpper(protocol)+" to "+ruleFor(dst), err)
	}
	return err == nil
}

// dial connects to an address that permits has passed.
func (o *outside) dial(ctx context.Context, protocol string, remote netip.AddrPort) (net.Conn, error) {
	if err := o.pass(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return o.dialer.DialContext(ctx, protocol, onHost(remote).String())
}

// lookup resolves a name that the policy has passed.
func (o *outside) lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	if name == HostName {
		return []netip.Addr{loopback}, nil
	}
	if err := o.pass(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return o.resolver.LookupNetIP(ctx, "ip4", name+".")
}

// onHost translates an address as the guest knows it.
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

// slots caps how many of something exist at once.
type slots chan struct{}

func (s slots) tryTake() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) release() { <-s }
