package gvisor

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"

	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/network"
)

// newLink makes a pair of interfaces in the calling thread's network namespace.
// runsc takes over the one that has an address, and the link is the other.
func newLink() (*vmm.PacketLink, error) {
	mac, err := net.ParseMAC(driver.GuestMAC)
	if err != nil {
		return nil, err
	}
	guest := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth0", MTU: network.MTU, HardwareAddr: mac}, PeerName: "runner"}
	if err := netlink.LinkAdd(guest); err != nil {
		return nil, fmt.Errorf("make a veth pair: %w", err)
	}
	peer, peerErr := netlink.LinkByName(guest.PeerName)
	loopback, loopbackErr := netlink.LinkByName("lo")
	address, err := netlink.ParseAddr(network.GuestPrefix.String())
	if err := errors.Join(peerErr, loopbackErr, err); err != nil {
		return nil, err
	}
	err = errors.Join(
		netlink.LinkSetUp(loopback), netlink.LinkSetUp(peer), netlink.LinkSetUp(guest),
		netlink.AddrAdd(guest, address),
		netlink.RouteAdd(&netlink.Route{LinkIndex: guest.Index, Gw: network.Gateway.AsSlice()}))
	if err != nil {
		return nil, fmt.Errorf("configure the guest's interface: %w", err)
	}
	return vmm.NewPacketLink(peer.Attrs().Index)
}
