package network

import (
	"context"
	"fmt"
	"math"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

const nicID = 1

// netstack is gVisor's TCP, set up to answer for every address.
type netstack struct {
	*stack.Stack
	nic *nic
}

func newNetstack(ctx context.Context, l *link) (*netstack, error) {
	n := &netstack{
		Stack: stack.New(stack.Options{
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
		}),
		nic: &nic{
			Endpoint: channel.New(0, MTU, gatewayMAC),
			send:     func(parts [][]byte) { l.send(ctx, header.IPv4ProtocolNumber, parts...) },
		},
	}
	n.nic.LinkEPCapabilities = stack.CapabilityRXChecksumOffload
	if err := n.configure(); err != nil {
		n.Destroy()
		return nil, fmt.Errorf("set up TCP: %s", err)
	}
	return n, nil
}

func (n *netstack) configure() tcpip.Error {
	for _, option := range []tcpip.SettableTransportProtocolOption{
		&tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: smallBuffer, Max: largeBuffer},
		&tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: smallBuffer, Max: largeBuffer},
		// A paused guest acknowledges nothing: never give up on it, and notice soon that it is back.
		new(tcpip.TCPMaxRetriesOption(math.MaxUint32)),
		new(tcpip.TCPMaxRTOOption(5 * time.Second)),
		// The link delays no packet, so a closed connection need not linger.
		new(tcpip.TCPTimeWaitTimeoutOption(0)),
		// Detecting loss by time would mistake a guest that waits for a CPU for a lossy link.
		new(tcpip.TCPRecovery(0)),
	} {
		if err := n.SetTransportProtocolOption(tcp.ProtocolNumber, option); err != nil {
			return err
		}
	}
	if err := n.CreateNIC(nicID, n.nic); err != nil {
		return err
	}
	n.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nicID}})
	if err := n.SetPromiscuousMode(nicID, true); err != nil {
		return err
	}
	return n.SetSpoofing(nicID, true)
}

func (n *netstack) inject(packet header.IPv4) {
	pkt := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(packet)})
	defer pkt.DecRef()
	n.nic.InjectInbound(header.IPv4ProtocolNumber, pkt)
}

// nic is a channel endpoint that writes to the link, in place of its own lossy queue.
type nic struct {
	*channel.Endpoint
	send func(parts [][]byte)
}

func (n *nic) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for _, pkt := range packets.AsSlice() {
		n.send(pkt.AsSlices())
	}
	return packets.Len(), nil
}
