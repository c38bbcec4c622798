package network

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

// guest is a second netstack in a VM's place, and the link to it. Like a guest
// with offloads it leaves its own checksums out, and verifies those it receives.
type guest struct {
	stack *stack.Stack
	nic   *channel.Endpoint
	alive context.Context
	// deaf makes it lose every frame sent to it.
	deaf atomic.Bool
}

func newGuest(t testing.TB) *guest {
	t.Helper()
	alive, destroy := context.WithCancel(context.Background())
	g := &guest{
		stack: stack.New(stack.Options{
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
		}),
		nic:   channel.New(4096, MTU+header.EthernetMinimumSize, guestMAC),
		alive: alive,
	}
	t.Cleanup(func() {
		destroy()
		g.stack.Destroy()
	})
	g.nic.LinkEPCapabilities = stack.CapabilityTXChecksumOffload
	if err := g.stack.CreateNIC(nicID, ethernet.New(g.nic)); err != nil {
		t.Fatal(err)
	}
	address := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: toTCPIP(GuestPrefix.Addr()).WithPrefix()}
	if err := g.stack.AddProtocolAddress(nicID, address, stack.AddressProperties{}); err != nil {
		t.Fatal(err)
	}
	g.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, Gateway: toTCPIP(Gateway), NIC: nicID}})
	return g
}

func (g *guest) ReadFrame(buf []byte) (int, error) {
	pkt := g.nic.ReadContext(g.alive)
	if pkt == nil {
		return 0, net.ErrClosed
	}
	defer pkt.DecRef()
	n := 0
	for _, part := range pkt.AsSlices() {
		n += copy(buf[n:], part)
	}
	return n, nil
}

func (g *guest) WriteFrame(frame []byte) error {
	if !g.deaf.Load() {
		pkt := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
		defer pkt.DecRef()
		g.nic.InjectInbound(0, pkt)
	}
	return g.alive.Err()
}

func fullAddress(address string) tcpip.FullAddress {
	to := netip.MustParseAddrPort(address)
	return tcpip.FullAddress{Addr: toTCPIP(to.Addr()), Port: to.Port()}
}

func (g *guest) tryTCP(address string) (*gonet.TCPConn, error) {
	ctx, cancel := context.WithDeadline(g.alive, deadline())
	defer cancel()
	conn, err := gonet.DialContextTCP(ctx, g.stack, fullAddress(address), ipv4.ProtocolNumber)
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(deadline())
}

func (g *guest) dialTCP(t testing.TB, address string) *gonet.TCPConn {
	t.Helper()
	conn, err := g.tryTCP(address)
	must(t, err)
	return conn
}

func (g *guest) dialUDP(t testing.TB, address string) *gonet.UDPConn {
	t.Helper()
	conn, err := gonet.DialUDP(g.stack, nil, new(fullAddress(address)), ipv4.ProtocolNumber)
	must(t, err)
	must(t, conn.SetDeadline(deadline()))
	return conn
}

// deafAfterHandshake is a guest that accepts a connection and acknowledges nothing more.
type deafAfterHandshake struct{ *guest }

func (g deafAfterHandshake) WriteFrame(frame []byte) error {
	err := g.guest.WriteFrame(frame)
	if header.Ethernet(frame).Type() == header.IPv4ProtocolNumber {
		g.deaf.Store(true)
	}
	return err
}
