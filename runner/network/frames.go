package network

import (
	"context"
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// handleFrame is where everything from the guest comes in. Checksums are not
// verified: the link is memory, and a guest with offloads leaves them unfinished.
func (s *Stack) handleFrame(ctx context.Context, frame []byte) {
	if len(frame) < header.EthernetMinimumSize {
		return
	}
	payload := frame[header.EthernetMinimumSize:]
	switch header.Ethernet(frame).Type() {
	case header.ARPProtocolNumber:
		s.link.answerARP(ctx, payload)
	case header.IPv4ProtocolNumber:
		if packet, ok := plainIPv4(payload); ok {
			s.handlePacket(ctx, packet)
		}
	}
}

// plainIPv4 accepts a whole packet, without options, from the guest's own
// address. It cuts off any padding, which would take memory that no limit counts.
func plainIPv4(packet header.IPv4) (header.IPv4, bool) {
	if !packet.IsValid(len(packet)) ||
		packet.HeaderLength() != header.IPv4MinimumSize ||
		packet.More() || packet.FragmentOffset() != 0 ||
		fromTCPIP(packet.SourceAddress()) != GuestPrefix.Addr() {
		return nil, false
	}
	return packet[:packet.TotalLength()], true
}

func (s *Stack) handlePacket(ctx context.Context, packet header.IPv4) {
	switch packet.TransportProtocol() {
	case header.TCPProtocolNumber:
		s.tcp.handle(ctx, packet)
	case header.UDPProtocolNumber:
		switch d, ok := parseDatagram(packet); {
		case !ok:
		case d.remote == nameServerAddr:
			s.dns.handle(ctx, d)
		default:
			s.udp.handle(ctx, d)
		}
	case header.ICMPv4ProtocolNumber:
		if icmp := header.ICMPv4(packet.Payload()); len(icmp) >= header.ICMPv4MinimumSize && icmp.Type() == header.ICMPv4Echo {
			s.egress.refusals.report("a ping", errOnlyTCPAndUDP)
			s.link.sendUnreachable(ctx, quoteOf(packet), header.ICMPv4AdminProhibited)
		}
	}
}

// route names the two ends of a UDP exchange, as the guest sees them.
type route struct {
	guestPort uint16
	remote    netip.AddrPort
}

// datagram is a UDP packet from the guest. Its payload is valid only until the
// next frame is read.
type datagram struct {
	route
	quote   quote
	payload []byte
}

func parseDatagram(packet header.IPv4) (datagram, bool) {
	udp := header.UDP(packet.Payload())
	if len(udp) < header.UDPMinimumSize || udp.Length() < header.UDPMinimumSize || int(udp.Length()) > len(udp) {
		return datagram{}, false
	}
	remote := netip.AddrPortFrom(fromTCPIP(packet.DestinationAddress()), udp.DestinationPort())
	return datagram{
		route:   route{guestPort: udp.SourcePort(), remote: remote},
		quote:   quoteOf(packet),
		payload: udp[header.UDPMinimumSize:udp.Length()],
	}, true
}

// quote is the start of a packet, by which an ICMP error identifies it.
type quote [header.IPv4MinimumSize + header.ICMPv4MinimumErrorPayloadSize]byte

func quoteOf(packet header.IPv4) (q quote) {
	copy(q[:], packet)
	return q
}

func fromTCPIP(addr tcpip.Address) netip.Addr { return netip.AddrFrom4(addr.As4()) }

func toTCPIP(addr netip.Addr) tcpip.Address { return tcpip.AddrFrom4(addr.As4()) }
