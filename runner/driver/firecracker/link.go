package firecracker

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/vishvananda/netlink"

	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
)

const (
	// tapMTU is the most that a tap allows. The guest is told its own.
	tapMTU = 65521
	// toGuestFrames may queue. A guest that leaves more unread loses frames.
	toGuestFrames = 512
)

// newLink makes a tap that the given user may attach to, in the calling thread's
// network namespace. Firecracker holds the tap's file, so a packet socket is the
// only other way to its frames.
func newLink(uid int) (*vmm.PacketLink, error) {
	index, err := addTap(uid)
	if err != nil {
		return nil, fmt.Errorf("make a tap: %w; it needs /dev/net/tun and CAP_NET_ADMIN", err)
	}
	return vmm.NewPacketLink(index)
}

// addTap leaves the tap without an address, so the host's kernel has nothing to
// say to the guest.
func addTap(uid int) (index int, err error) {
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: tapName},
		Mode:      netlink.TUNTAP_MODE_TAP,
		Flags:     netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
		Owner:     uint32(uid),
		Group:     uint32(uid),
	}
	// This has the tap open for a moment. A child that was forked then would keep it from Firecracker until its exec.
	syscall.ForkLock.RLock()
	err = netlink.LinkAdd(tap)
	syscall.ForkLock.RUnlock()
	if err != nil {
		return 0, err
	}
	err = errors.Join(netlink.LinkSetMTU(tap, tapMTU), netlink.LinkSetTxQLen(tap, toGuestFrames), netlink.LinkSetUp(tap))
	return tap.Index, err
}
