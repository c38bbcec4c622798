package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"

	"github.com/miekg/dns"
)

// Names that match are safe to show, and mean the same to the policy as to the resolver.
var hostNamePattern = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

var (
	errBadName       = errors.New("a host name has only letters, digits, hyphens and underscores between its dots")
	errOnlyAddresses = errors.New("the VM's name server gives only IPv4 addresses, whatever the policy")
	errOtherLoopback = errors.New("of the host's loopback, a VM can reach only 127.0.0.1")
)

// resolve gives addresses and a response code. A refusal is NXDOMAIN, which
// fails at once; clients take REFUSED as a reason to wait and try again.
func (s *nameServer) resolve(ctx context.Context, question dns.Question) ([]netip.Addr, int) {
	name := strings.ToLower(strings.TrimSuffix(question.Name, "."))
	if question.Qtype == dns.TypePTR {
		return nil, dns.RcodeNameError // programs try these unasked, so it is no news
	}
	if !hostNamePattern.MatchString(name) {
		s.out.refusals.report("a lookup of a malformed name", errBadName)
		return nil, dns.RcodeNameError
	}
	if err := s.checkName(name); err != nil {
		s.out.refusals.report("a lookup of "+name, err)
		return nil, dns.RcodeNameError
	}
	switch question.Qtype {
	case dns.TypeA:
		return s.addresses(ctx, name)
	case dns.TypeAAAA, dns.TypeHTTPS, dns.TypeSVCB: // asked beside A, and not missed
	default:
		s.out.refusals.report(fmt.Sprintf("a lookup of the %s records of %s", dns.Type(question.Qtype), name), errOnlyAddresses)
	}
	return nil, dns.RcodeSuccess
}

func (s *nameServer) checkName(name string) error {
	if name == HostName { // needs no query, and a range can allow it too
		return s.out.policy.admit(name, loopback)
	}
	return s.out.policy.checkName(name)
}

func (s *nameServer) addresses(ctx context.Context, name string) ([]netip.Addr, int) {
	found, err := s.out.lookup(ctx, name)
	if err != nil {
		return nil, rcodeOf(err)
	}
	var (
		allowed []netip.Addr
		refusal error
	)
	for _, addr := range found {
		if addr = addr.Unmap(); !addr.Is4() || len(allowed) == maxAnswers {
			continue
		}
		if inGuest, err := s.admit(name, addr); err != nil {
			refusal = fmt.Errorf("it resolves to %s, and %w", addr, err)
		} else {
			allowed = append(allowed, inGuest)
		}
	}
	if len(allowed) == 0 && refusal != nil {
		s.out.refusals.report("a lookup of "+name, refusal)
		return nil, dns.RcodeNameError
	}
	return allowed, dns.RcodeSuccess
}

// admit gives an allowed address as the guest must dial it.
func (s *nameServer) admit(name string, addr netip.Addr) (netip.Addr, error) {
	switch {
	case addr == loopback:
		return HostAlias, s.out.policy.admit(name, addr)
	case addr.IsLoopback():
		return addr, errOtherLoopback
	}
	return addr, s.out.policy.admit(name, addr)
}

func rcodeOf(err error) int {
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsNotFound {
		return dns.RcodeNameError
	}
	if _, ok := errors.AsType[*net.AddrError](err); ok { // the name has only IPv6 addresses
		return dns.RcodeSuccess
	}
	return dns.RcodeServerFailure
}
