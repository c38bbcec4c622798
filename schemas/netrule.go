package schemas

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

// NetRule is one entry of [Network.Allow]. Exactly one of Public, Domain and
// Prefix is set.
type NetRule struct {
	Public bool
	// Domain is in lower-case ASCII. A leading "*." stands for any subdomain.
	Domain string
	Prefix netip.Prefix
	// Except takes Prefix out of what Public allows. It is written with a leading "!".
	Except bool
	// Port is 0 for any port.
	Port uint16
}

// The last label starts with a letter, so that a mistyped address is no domain.
var domainPattern = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9_-]{0,62}$`)

// ParseNetRule reads "public", a domain, "*." and a domain, an address or a
// range, each with an optional ":PORT".
func ParseNetRule(s string) (NetRule, error) {
	text := strings.ToLower(strings.TrimSpace(s))
	if strings.Contains(text, "://") {
		return NetRule{}, fmt.Errorf("%s is a URL; write only its host, such as example.com or example.com:443", quote(s))
	}
	if strings.Count(text, ":") > 1 {
		return NetRule{}, fmt.Errorf("%s has several colons; guests have IPv4 only, and a rule has one port", quote(s))
	}
	var rule NetRule
	text, rule.Except = strings.CutPrefix(text, "!")
	host, port, hasPort := strings.Cut(text, ":")
	if hasPort {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return NetRule{}, fmt.Errorf("%s needs a port from 1 to 65535 after its colon", quote(s))
		}
		rule.Port = uint16(n)
	}
	if host == "public" {
		rule.Public = true
	} else if host == "none" {
		return NetRule{}, fmt.Errorf("%s is no rule; to allow nothing, write network: none", quote(s))
	} else if addr, err := netip.ParseAddr(host); err == nil {
		rule.Prefix = netip.PrefixFrom(addr, addr.BitLen())
	} else if prefix, err := netip.ParsePrefix(host); err == nil {
		rule.Prefix = prefix.Masked()
	} else if rule.Domain = asciiDomain(host); rule.Domain == "" {
		return NetRule{}, fmt.Errorf(`%s is not "public", a domain, "*.DOMAIN", an address or a range such as 10.1.0.0/16`, quote(s))
	}
	if rule.Except && !rule.Prefix.IsValid() {
		return NetRule{}, fmt.Errorf(`%s: only an address or a range can be excepted from "public"`, quote(s))
	}
	return rule, nil
}

// Names reports whether the rule's domain covers a name, or its range a name that is an address.
// "*.example.org" covers names at any depth under example.org, but not that name itself.
func (r NetRule) Names(name string) bool {
	if addr, err := netip.ParseAddr(name); err == nil {
		return !r.Except && r.Prefix.Contains(addr)
	}
	if suffix, wild := strings.CutPrefix(r.Domain, "*"); wild {
		return strings.HasSuffix(name, suffix)
	}
	return r.Domain != "" && r.Domain == name
}

// asciiDomain returns host as a resolver sees it, or "" if it is no domain.
func asciiDomain(host string) string {
	const maxDomain = 253
	name, wildcard := strings.CutPrefix(strings.TrimSuffix(host, "."), "*.")
	if len(name) > maxDomain {
		return ""
	}
	if ascii, err := idna.Lookup.ToASCII(name); err == nil {
		name = ascii
	}
	switch {
	case !domainPattern.MatchString(name):
		return ""
	case wildcard:
		return "*." + name
	}
	return name
}

// Rules returns what n allows: one public rule for the zero Network, and no
// rule at all for None.
func (n Network) Rules() ([]NetRule, error) {
	switch {
	case n.None && len(n.Allow) > 0:
		return nil, invalid("network", "is both none and an allow list; keep one")
	case n.None:
		return nil, nil
	case n.Allow == nil:
		return []NetRule{{Public: true}}, nil
	}
	var rules []NetRule
	for i, text := range n.Allow {
		rule, err := ParseNetRule(text)
		if err != nil {
			return nil, invalid(element("network.allow", i), "%v", err)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}
