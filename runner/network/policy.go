package network

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/rekindle-vm/rekindle/schemas"
)

// anyPort in a rule or a range covers every port. In a question to the policy,
// it asks whether some port is allowed.
const anyPort = 0

// maxResolved is how many addresses from allowed names are sure to be remembered.
const maxResolved = 4096

// The policy's errors complete the sentence "Refused something: ...".
var (
	errNoNetwork     = errors.New(`the task's network is "none"; set it to "public" or an allow list`)
	errOnlyTCPAndUDP = errors.New("only TCP and UDP leave a VM, whatever its policy")
)

// policy decides what one VM may reach. It deals in the host's addresses, in
// which HostAlias is 127.0.0.1.
type policy struct {
	rules    []schemas.NetRule
	allowNet []Range
	host     *hostAddrs
	// resolved holds the addresses that domain rules led to, with those rules'
	// ports. They do not expire, since programs keep them past any TTL.
	resolved *recentSet[netip.AddrPort]
}

func newPolicy(rules []schemas.NetRule, allowNet []Range) *policy {
	return &policy{
		rules:    slices.Clone(rules),
		allowNet: slices.Clone(allowNet),
		host:     thisHost,
		resolved: newRecentSet[netip.AddrPort](maxResolved),
	}
}

// id is the same for the same rules.
func (p *policy) id() string { return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, p.rules))) }

// checkDial says why the guest may not reach dst, if it may not.
func (p *policy) checkDial(dst netip.AddrPort) error {
	if dst.Port() == anyPort {
		return errors.New("nothing can listen on port 0")
	}
	var named []uint16
	if p.resolved.has(dst) || p.resolved.has(netip.AddrPortFrom(dst.Addr(), anyPort)) {
		named = []uint16{dst.Port()}
	}
	return p.check(dst, named)
}

// onlyByName reports whether an allowed address is so only because a name has led to it.
func (p *policy) onlyByName(dst netip.AddrPort) bool { return p.check(dst, nil) != nil }

// checkSite says why the guest may not ask for a name at such an address, where other sites may be too.
func (p *policy) checkSite(name string, port uint16) error {
	if slices.ContainsFunc(p.rules, func(r schemas.NetRule) bool { return r.Domain != "" && r.Names(name) && portsOverlap(r.Port, port) }) {
		return nil
	}
	return fmt.Errorf("the task's allow list does not cover that name; add \"%s:%d\" to network.allow", name, port)
}

// checkName says why the guest may not look a name up, if it may not. A query
// carries data to whoever serves the name, so this comes before any is sent.
func (p *policy) checkName(name string) error {
	switch {
	case len(p.rules) == 0:
		return errNoNetwork
	case slices.ContainsFunc(p.rules, func(r schemas.NetRule) bool { return r.Public || r.Domain != "" && r.Names(name) }):
		return nil
	}
	return fmt.Errorf("the task's allow list does not cover it; add %q to network.allow", name)
}

// admit says why the guest may not use an address that a name resolved to. If
// it may, the name's rules hold for that address from now on.
func (p *policy) admit(name string, addr netip.Addr) error {
	var named []uint16
	// A name that resolves to loopback must never grant access to the host's services.
	if !addr.IsLoopback() {
		for _, r := range p.rules {
			if r.Domain != "" && r.Names(name) {
				named = append(named, r.Port)
			}
		}
	}
	if err := p.check(netip.AddrPortFrom(addr, anyPort), named); err != nil {
		return err
	}
	for _, port := range named {
		p.resolved.add(netip.AddrPortFrom(addr, port))
	}
	return nil
}

// check says why the guest may not reach dst, given the ports on which the task asked for it by name.
func (p *policy) check(dst netip.AddrPort, named []uint16) error {
	if len(p.rules) == 0 {
		return errNoNetwork
	}
	special, err := p.host.classify(dst.Addr())
	if err != nil {
		return err
	}
	if special.closed {
		return fmt.Errorf("the address is %s, which no policy allows", special.kind)
	}
	public := special.kind == ""
	listed := append(p.listedPorts(dst, public), named...)
	switch {
	case !public:
		return p.checkPrivate(dst, special.kind, listed)
	case len(listed) == 0:
		return fmt.Errorf("the task's allow list does not cover it; add %q, or its domain with that port, to network.allow", ruleFor(dst))
	}
	return nil
}

// listedPorts gives the ports of the rules that cover dst without a lookup.
func (p *policy) listedPorts(dst netip.AddrPort, public bool) []uint16 {
	public = public && !slices.ContainsFunc(p.rules, func(r schemas.NetRule) bool {
		return r.Except && r.Prefix.Contains(dst.Addr()) && (r.Port == anyPort || r.Port == dst.Port())
	})
	var ports []uint16
	for _, r := range p.rules {
		covers := r.Public && public || !r.Except && r.Prefix.Contains(dst.Addr()) || r.Domain == HostName && dst.Addr() == loopback
		if covers && portsOverlap(r.Port, dst.Port()) {
			ports = append(ports, r.Port)
		}
	}
	return ports
}

// checkPrivate requires one port that is both listed by the task and opened by the operator.
func (p *policy) checkPrivate(dst netip.AddrPort, kind string, listed []uint16) error {
	opened := false
	for _, r := range p.allowNet {
		if !r.Prefix.Contains(dst.Addr()) || !portsOverlap(r.Port, dst.Port()) {
			continue
		}
		opened = true
		if slices.ContainsFunc(listed, func(port uint16) bool { return portsOverlap(port, r.Port) }) {
			return nil
		}
	}
	allowed := Range{Prefix: netip.PrefixFrom(dst.Addr(), 32), Port: dst.Port()}
	switch {
	case len(listed) > 0:
		return fmt.Errorf("the address is %s; the runner needs --allow-net %s", kind, allowed)
	case opened:
		return fmt.Errorf("the address is %s; add %q to network.allow", kind, ruleFor(dst))
	}
	return fmt.Errorf("the address is %s; add %q to network.allow, and the runner needs --allow-net %s", kind, ruleFor(dst), allowed)
}

func portsOverlap(a, b uint16) bool { return a == anyPort || b == anyPort || a == b }

// ruleFor writes dst as an allow list would.
func ruleFor(dst netip.AddrPort) string {
	host := dst.Addr().String()
	if dst.Addr() == loopback {
		host = HostName
	}
	if dst.Port() == anyPort {
		return host
	}
	return fmt.Sprintf("%s:%d", host, dst.Port())
}

var (
	// widestRules allow everything that a task could ask for.
	widestRules = []schemas.NetRule{{Public: true}, {Prefix: netip.MustParsePrefix("0.0.0.0/0")}}
	// nat64 addresses end in the IPv4 address that they lead to.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

// CheckHostDial says why the host may not connect to dst on an owner's behalf, if
// it may not. It allows what that owner's VM could be allowed, and public IPv6.
func CheckHostDial(dst netip.AddrPort, allowNet []Range) error {
	addr := dst.Addr().Unmap().WithZone("")
	if nat64.Contains(addr) {
		// A private address here is on the NAT64 gateway's network, which --allow-net does not cover.
		addr, allowNet = netip.AddrFrom4([4]byte(addr.AsSlice()[12:])), nil
	}
	return newPolicy(widestRules, allowNet).checkDial(netip.AddrPortFrom(addr, dst.Port()))
}
