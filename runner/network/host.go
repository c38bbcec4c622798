package network

import (
	"net/netip"

	"github.com/rekindle-vm/rekindle/schemas"
)

var (
	// widestRules ask for all that a task could.
	widestRules = []schemas.NetRule{{Public: true}, {Prefix: netip.MustParsePrefix("0.0.0.0/0")}}
	// nat64 addresses end in the IPv4 address that they lead to.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

// CheckHostDial says why the host may not connect to dst on an owner's behalf, if
// it may not. It allows what that owner's VM could be allowed, and public IPv6.
func CheckHostDial(dst netip.AddrPort, allowNet []Range) error {
	addr := dst.Addr().Unmap().WithZone("")
	if nat64.Contains(addr) {
		// Its private addresses are the translator's, which --allow-net does not mean.
		addr, allowNet = netip.AddrFrom4([4]byte(addr.AsSlice()[12:])), nil
	}
	return newPolicy(widestRules, allowNet).checkDial(netip.AddrPortFrom(addr, dst.Port()))
}
