package network

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// maxClosed is how many ended connections are remembered. The guest may not have heard of their end yet.
const maxClosed = 64

// State is what a snapshot keeps of a VM's network.
type State struct {
	// Resolved are the addresses that allowed names led to. Programs go on using them.
	Resolved []netip.AddrPort `json:"resolved,omitempty"`
	// Rules identifies those that allowed them. Under other rules they no longer count.
	Rules string `json:"rules,omitempty"`
	// Open connections do not survive a restore. Closed ones have ended lately.
	Open   []Connection `json:"open,omitempty"`
	Closed []Connection `json:"closed,omitempty"`
}

// Connection names the two ends of a TCP connection, as the guest sees them.
type Connection struct {
	GuestPort uint16         `json:"guest_port"`
	Remote    netip.AddrPort `json:"remote"`
}

// connections tracks those that lead outside. The zero value has none.
type connections struct {
	mu     sync.Mutex
	open   map[Connection]int
	closed []Connection
	// idle is closed when the last open one ends. It is nil while there is none.
	idle chan struct{}
}

func (c *connections) add(conn Connection) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle == nil {
		c.open, c.idle = map[Connection]int{}, make(chan struct{})
	}
	c.open[conn]++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.closed = append(c.closed[max(len(c.closed)+1-maxClosed, 0):], conn)
		if c.open[conn]--; c.open[conn] == 0 {
			delete(c.open, conn)
		}
		if len(c.open) == 0 {
			close(c.idle)
			c.idle = nil
		}
	}
}

// Hold keeps the guest from opening connections, until release. Those that it asks for
// meanwhile have not begun, so they go through even after a restore.
func (s *Stack) Hold() (release func()) {
	s.tcp.held.pause()
	return s.tcp.held.resume
}

// AwaitIdle returns once no connection is open, or ctx has ended.
func (s *Stack) AwaitIdle(ctx context.Context) {
	s.tcp.connections.mu.Lock()
	idle := s.tcp.connections.idle
	s.tcp.connections.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}

// State returns what the stack knows now.
func (s *Stack) State() State {
	c := &s.tcp.connections
	c.mu.Lock()
	defer c.mu.Unlock()
	policy := s.egress.policy.Load()
	return State{Resolved: policy.resolved.all(), Rules: policy.id(), Open: slices.Collect(maps.Keys(c.open)), Closed: slices.Clone(c.closed)}
}

// Reset makes a restored guest drop the connections that it had, even one on which it only waits.
//
// A guest answers a stray SYN with an acknowledgement (RFC 5961). That belongs to no
// connection here, and so gets a reset with just the sequence number that the guest expects.
func (s *Stack) Reset(ctx context.Context, state State) {
	for _, conn := range slices.Concat(state.Open, state.Closed) {
		syn := make(header.TCP, header.TCPMinimumSize)
		syn.Encode(&header.TCPFields{SrcPort: conn.Remote.Port(), DstPort: conn.GuestPort, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
		pseudo := header.PseudoHeaderChecksum(header.TCPProtocolNumber, toTCPIP(conn.Remote.Addr()), toTCPIP(GuestPrefix.Addr()), header.TCPMinimumSize)
		syn.SetChecksum(^syn.CalculateChecksum(pseudo))
		s.link.sendPacket(ctx, conn.Remote.Addr(), header.TCPProtocolNumber, syn, nil)
	}
}
