package network

import (
	"context"
	"net/netip"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

// With both addresses fixed there is no neighbour cache, whose entry for the
// guest would expire during a pause.
const (
	gatewayMAC tcpip.LinkAddress = "\x02\x00\x00\x00\x00\x01"
	guestMAC   tcpip.LinkAddress = "\x02\x00\x00\x00\x00\x02" // driver.GuestMAC
)

const (
	maxQueuedFrames = 16
	maxDatagram     = MTU - header.IPv4MinimumSize - header.UDPMinimumSize
)

// link sends frames to the guest. Senders wait for room rather than drop, so a
// slow guest costs no retransmissions. They wait on a queue, not on the wire,
// because a write to the wire cannot be cancelled.
type link struct {
	wire  driver.Link
	queue chan *buffer.View
}

func newLink(wire driver.Link) *link {
	return &link{wire: wire, queue: make(chan *buffer.View, maxQueuedFrames)}
}

func (l *link) transmit(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case frame := <-l.queue:
			// A failed write is a lost frame. If the link is dead, its reader says so.
			_ = l.wire.WriteFrame(frame.AsSlice())
			frame.Release()
		case <-ctx.Done():
		}
	}
}

// send queues one frame, whose payload is the parts joined.
func (l *link) send(ctx context.Context, protocol tcpip.NetworkProtocolNumber, parts ...[]byte) {
	size := header.EthernetMinimumSize
	for _, part := range parts {
		size += len(part)
	}
	frame := buffer.NewViewSize(size)
	header.Ethernet(frame.AsSlice()).Encode(&header.EthernetFields{SrcAddr: gatewayMAC, DstAddr: guestMAC, Type: protocol})
	rest := frame.AsSlice()[header.EthernetMinimumSize:]
	for _, part := range parts {
		rest = rest[copy(rest, part):]
	}
	select {
	case l.queue <- frame:
	case <-ctx.Done():
		frame.Release()
	}
}

// answerARP claims every address but the guest's own.
func (l *link) answerARP(ctx context.Context, request header.ARP) {
	if !request.IsValid() || request.Op() != header.ARPRequest ||
		netip.AddrFrom4([4]byte(request.ProtocolAddressTarget())) == GuestPrefix.Addr() {
		return
	}
	reply := make(header.ARP, header.ARPSize)
	reply.SetIPv4OverEthernet()
	reply.SetOp(header.ARPReply)
	copy(reply.HardwareAddressSender(), gatewayMAC)
	copy(reply.ProtocolAddressSender(), request.ProtocolAddressTarget())
	copy(reply.HardwareAddressTarget(), request.HardwareAddressSender())
	copy(reply.ProtocolAddressTarget(), request.ProtocolAddressSender())
	l.send(ctx, header.ARPProtocolNumber, reply)
}

// sendDatagram sends at most maxDatagram bytes back along a route. It leaves
// out the checksum, which is optional over IPv4.
func (l *link) sendDatagram(ctx context.Context, r route, payload []byte) {
	udp := make(header.UDP, header.UDPMinimumSize)
	udp.Encode(&header.UDPFields{SrcPort: r.remote.Port(), DstPort: r.guestPort, Length: uint16(len(udp) + len(payload))})
	l.sendPacket(ctx, r.remote.Addr(), header.UDPProtocolNumber, udp, payload)
}

// sendUnreachable fails the guest's socket that sent the quoted packet.
func (l *link) sendUnreachable(ctx context.Context, q quote, code header.ICMPv4Code) {
	icmp := make(header.ICMPv4, header.ICMPv4MinimumSize)
	icmp.SetType(header.ICMPv4DstUnreachable)
	icmp.SetCode(code)
	icmp.SetChecksum(header.ICMPv4Checksum(icmp, checksum.Checksum(q[:], 0)))
	l.sendPacket(ctx, Gateway, header.ICMPv4ProtocolNumber, icmp, q[:])
}

func (l *link) sendPacket(ctx context.Context, from netip.Addr, protocol tcpip.TransportProtocolNumber, head, payload []byte) {
	ip := make(header.IPv4, header.IPv4MinimumSize)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip) + len(head) + len(payload)),
		TTL:         64,
		Protocol:    uint8(protocol),
		SrcAddr:     toTCPIP(from),
		DstAddr:     toTCPIP(GuestPrefix.Addr()),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	l.send(ctx, header.IPv4ProtocolNumber, ip, head, payload)
}
