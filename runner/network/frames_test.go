package network

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// rawWire is a link on which the test itself sends and receives frames.
type rawWire struct {
	in, out   chan []byte
	destroyed chan struct{}
}

func bootRaw(t testing.TB, cfg Config) (*rawWire, *Stack) {
	t.Helper()
	wire := &rawWire{in: make(chan []byte), out: make(chan []byte), destroyed: make(chan struct{})}
	s, err := Start(wire, cfg)
	must(t, err)
	t.Cleanup(func() {
		must(t, s.Close())
		close(wire.destroyed)
	})
	return wire, s
}

func (w *rawWire) ReadFrame(buf []byte) (int, error) {
	select {
	case frame, ok := <-w.in:
		if ok {
			return copy(buf, frame), nil
		}
	case <-w.destroyed:
	}
	return 0, net.ErrClosed
}

func (w *rawWire) WriteFrame(frame []byte) error {
	select {
	case w.out <- bytes.Clone(frame):
		return nil
	case <-w.destroyed:
		return net.ErrClosed
	}
}

func ethernetFrame(protocol tcpip.NetworkProtocolNumber, parts ...[]byte) []byte {
	frame := make(header.Ethernet, header.EthernetMinimumSize)
	frame.Encode(&header.EthernetFields{SrcAddr: guestMAC, DstAddr: gatewayMAC, Type: protocol})
	return append(frame, slices.Concat(parts...)...)
}

func ipFrame(to netip.Addr, protocol tcpip.TransportProtocolNumber, payload []byte) []byte {
	ip := make(header.IPv4, header.IPv4MinimumSize)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip) + len(payload)), TTL: 64, Protocol: uint8(protocol),
		SrcAddr: toTCPIP(GuestPrefix.Addr()), DstAddr: toTCPIP(to),
	})
	return ethernetFrame(header.IPv4ProtocolNumber, ip, payload)
}

func udpFrame(address, payload string) []byte {
	to, udp := netip.MustParseAddrPort(address), make(header.UDP, header.UDPMinimumSize)
	udp.Encode(&header.UDPFields{SrcPort: 4000, DstPort: to.Port(), Length: uint16(len(udp) + len(payload))})
	return ipFrame(to.Addr(), header.UDPProtocolNumber, append(udp, payload...))
}

func tcpFrame(address string, flags header.TCPFlags, seq, ack uint32, payload []byte) []byte {
	to, tcp := netip.MustParseAddrPort(address), make(header.TCP, header.TCPMinimumSize)
	tcp.Encode(&header.TCPFields{
		SrcPort: 4000, DstPort: to.Port(), SeqNum: seq, AckNum: ack, DataOffset: header.TCPMinimumSize, Flags: flags, WindowSize: 65535,
	})
	return ipFrame(to.Addr(), header.TCPProtocolNumber, append(tcp, payload...))
}

func synFrame(address string) []byte { return tcpFrame(address, header.TCPFlagSyn, 0, 0, nil) }

func pingFrame() []byte {
	return ipFrame(netip.MustParseAddr(site), header.ICMPv4ProtocolNumber, []byte{byte(header.ICMPv4Echo), 0, 0, 0, 0, 1, 0, 1})
}

func arpFrame(target netip.Addr) []byte {
	request := make(header.ARP, header.ARPSize)
	request.SetIPv4OverEthernet()
	request.SetOp(header.ARPRequest)
	copy(request.ProtocolAddressTarget(), target.AsSlice())
	return ethernetFrame(header.ARPProtocolNumber, request)
}

func packetOf(frame []byte) header.IPv4 { return frame[header.EthernetMinimumSize:] }

func wantUnreachable(t *testing.T, reply, sent []byte, code header.ICMPv4Code) {
	t.Helper()
	icmp, q := header.ICMPv4(packetOf(reply).Payload()), quoteOf(packetOf(sent))
	if !packetOf(reply).IsChecksumValid() || checksum.Checksum(icmp, 0) != 0xffff ||
		icmp.Type() != header.ICMPv4DstUnreachable || icmp.Code() != code || !bytes.Equal(icmp.Payload(), q[:]) {
		t.Errorf("got frame %x, want ICMP unreachable with code %d", reply, code)
	}
}

func TestPingIsRefused(t *testing.T) {
	w := &world{}
	wire, _ := bootRaw(t, w.config(t, "public", ""))
	wire.in <- pingFrame()
	wantUnreachable(t, <-wire.out, pingFrame(), header.ICMPv4AdminProhibited)
	w.refusals.await(t, "only TCP and UDP")
}

func TestOddFramesAreIgnored(t *testing.T) {
	w := &world{}
	wire, _ := bootRaw(t, w.config(t, "public", ""))
	for _, corrupt := range []func(header.IPv4){
		func(p header.IPv4) { p.SetSourceAddress(toTCPIP(Gateway)) },
		func(p header.IPv4) { p.SetFlagsFragmentOffset(header.IPv4FlagMoreFragments, 0) },
		func(p header.IPv4) { p.SetHeaderLength(24) },
		func(p header.IPv4) { p.SetTotalLength(2000) },
		func(p header.IPv4) { header.UDP(p.Payload()).SetLength(2000) },
		func(p header.IPv4) { header.UDP(p.Payload()).SetLength(7) },
	} {
		frame := udpFrame(siteHTTP, "some payload")
		corrupt(packetOf(frame))
		wire.in <- frame
	}
	wire.in <- arpFrame(GuestPrefix.Addr())
	wire.in <- pingFrame()
	wantUnreachable(t, <-wire.out, pingFrame(), header.ICMPv4AdminProhibited)
	w.dials.want(t)
}

func TestLargestFrameWithoutChecksumsIsTaken(t *testing.T) {
	received := make(chan int, 1)
	payload := make([]byte, 65535-header.IPv4MinimumSize-header.TCPMinimumSize)
	w := tcpWorld(t, func(conn *net.TCPConn) {
		n, _ := io.Copy(io.Discard, io.LimitReader(conn, int64(len(payload))))
		received <- int(n)
	})
	wire, _ := bootRaw(t, w.config(t, "public", ""))
	wire.in <- synFrame(siteHTTP)
	wire.in <- synFrame(siteHTTP)
	ack := header.TCP(packetOf(<-wire.out).Payload()).SequenceNumber() + 1
	wire.in <- tcpFrame(siteHTTP, header.TCPFlagAck, 1, ack, nil)
	wire.in <- tcpFrame(siteHTTP, header.TCPFlagAck, 1, ack, payload)
	if n := <-received; n != len(payload) {
		t.Errorf("the server got %d bytes of %d", n, len(payload))
	}
	w.dials.want(t, "tcp "+siteHTTP)
}
