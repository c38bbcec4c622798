package proto

import "net/netip"

// Every guest has the same network, so it can be up before a template is saved.
// The range is reserved for benchmarks, and hides no host that a task could want.
var (
	// GuestPrefix is the guest's address and subnet.
	GuestPrefix = netip.MustParsePrefix("198.18.0.2/24")
	// Gateway is the guest's router and name server.
	Gateway = netip.MustParseAddr("198.18.0.1")
)

// MTU is what the guest's interface, and any tap behind it, must be set to.
// It is large because a guest pays by the packet. It stops short of 32 KiB
// because, without offloads, Linux needs each frame in contiguous memory, and
// a small guest cannot count on finding more than that.
const MTU = 32000
