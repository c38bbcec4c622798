// Package network is all the network that a VM has. The VM's link ends in a
// [Stack], which checks each connection, datagram and name against the task's
// policy, and repeats the allowed ones from the host through ordinary sockets.
//
// No packet of the guest's leaves the process, so the host needs no NAT,
// firewall rules or privileges, and every VM can have the same address.
//
// The name server passes an allowed name to the host's resolver, without search
// domains, and returns up to 15 of the addresses that the policy allows, with a TTL of
// 30 seconds. A name that is not allowed causes no query, so it cannot carry data out.
//
// A connection whose fate depends on the host that it names is inspected: see [inspection]. Any
// other is copied as it is.
//
// A connection buffers 64 KiB each way, and 16 busy ones may buffer 512 KiB. While a VM
// is paused it opens, sends and looks up nothing, though data already handed to the
// host's kernel still goes out.
package network

import (
	"context"
	"crypto/x509"
	"net"
	"net/netip"
	"sync"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/network/web"
	"github.com/rekindle-vm/rekindle/schemas"
)

// The addresses that every VM sees.
var (
	// GuestPrefix is the guest's address and subnet.
	GuestPrefix = proto.GuestPrefix
	// Gateway is the guest's router and name server.
	Gateway = proto.Gateway
	// HostAlias stands for the host's 127.0.0.1.
	HostAlias = netip.MustParseAddr("198.18.0.254")
	// ProxyAlias stands for each host that only a trusted [Proxy] can look up.
	ProxyAlias = netip.MustParseAddr("198.18.0.253")
)

// HostName resolves to [HostAlias].
const HostName = "host.rekindle.internal"

// MTU is that of the guest's interface.
const MTU = proto.MTU

// Config is the policy of one VM, and its way to the outside.
type Config struct {
	// Rules are what the task asked for. With none, nothing is allowed.
	Rules []schemas.NetRule
	// AllowNet are the private ranges that the operator lets tasks ask for.
	AllowNet []Range
	// Restored is that of the VM's snapshot, if it has one.
	Restored State
	// OnRefusal, if set, is told in one sentence what was refused and what would
	// allow it. Calls come one at a time and hold up no traffic, but Close waits
	// for them. Repeats and floods are left out.
	OnRefusal func(reason string)
	// Secrets, if set, returns those that are bound to hosts, as they are now. It may wait for a moment.
	// The guest trusts Authority to stand in for those hosts.
	Secrets   func() web.Secrets
	Authority *web.Authority
	// Roots are trusted to vouch for those hosts. Nil is the system's.
	Roots *x509.CertPool
	// Proxy, if set, carries the guest's web traffic.
	Proxy *Proxy
	// Dialer and Resolver default to the host's.
	Dialer   Dialer
	Resolver Resolver
}

// Dialer opens the host's side of a connection, as [net.Dialer] does. The
// network is "tcp" or "udp", and the address an IPv4 address and port.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Resolver looks up names, as [net.Resolver] does. They end in a dot, so that
// the host's search domains do not apply.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Stack serves the network of one VM. Its methods are safe for concurrent use.
type Stack struct {
	cancel context.CancelFunc
	egress *egress
	link   *link
	tcp    *tcpForwarder
	udp    *udpForwarder
	dns    *nameServer

	// handling is held while a frame is dealt with, which lets Close wait for
	// that without waiting for the next frame.
	handling sync.Mutex
	closing  sync.Once
}

// Start serves the guest at the far end of wire, until Close or until reading
// from wire fails.
func Start(wire driver.Link, cfg Config) (*Stack, error) {
	if err := checkRanges(cfg.AllowNet); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &Stack{cancel: cancel, egress: newEgress(cfg), link: newLink(wire)}
	s.dns = newNameServer(s.link, s.egress)
	s.tcp = newTCPForwarder(s.link, s.egress, s.dns)
	s.udp = newUDPForwarder(s.link, s.egress)
	go s.link.transmit(ctx)
	go s.receive(ctx, wire)
	return s, nil
}

// SetRules replaces the task's rules. If a domain is dropped, what all names had led to is forgotten.
// The connections that are then not allowed are ended.
func (s *Stack) SetRules(rules []schemas.NetRule) { s.egress.setRules(rules) }

// Traffic is what the guest has sent and received so far.
func (s *Stack) Traffic() schemas.Traffic { return s.egress.traffic.total() }

// Pause stops all traffic to the outside until Resume. Connections stay open,
// however long the guest is silent. Data that the host's kernel already has,
// or is being given, still goes out.
func (s *Stack) Pause() { s.egress.pause() }

// Resume undoes Pause.
func (s *Stack) Resume() { s.egress.resume() }

// Close resets all connections, and returns once they are gone and
// OnRefusal has been called for the last time. It can be repeated. It does not
// wait for a read or write that is blocked on the link: that returns when the
// machine is destroyed, and its result is ignored.
func (s *Stack) Close() error {
	s.closing.Do(func() {
		s.cancel()
		s.handling.Lock()
		defer s.handling.Unlock()
		s.tcp.close()
		s.udp.running.Wait()
		s.dns.running.Wait()
		s.egress.refusals.wait()
	})
	return nil
}

var frameBuffers = sync.Pool{New: func() any { return new([driver.MaxFrame]byte) }}

func (s *Stack) receive(ctx context.Context, wire driver.Link) {
	defer s.cancel()
	buf := frameBuffers.Get().(*[driver.MaxFrame]byte)
	defer frameBuffers.Put(buf)
	for ctx.Err() == nil {
		n, err := wire.ReadFrame(buf[:])
		if err != nil {
			return
		}
		s.handling.Lock()
		if ctx.Err() == nil {
			s.handleFrame(ctx, buf[:n:n])
		}
		s.handling.Unlock()
	}
}

// semaphore caps how many of something exist at once.
type semaphore chan struct{}

func (s semaphore) tryAcquire() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s semaphore) release() { <-s }
