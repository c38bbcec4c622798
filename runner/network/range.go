package network

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Range is a private range that the operator lets tasks ask for.
type Range struct {
	Prefix netip.Prefix
	// Port is the only port allowed, or 0 for all.
	Port uint16
}

// ParseRange reads CIDR[:PORT]. A single address may leave out its "/32".
func ParseRange(text string) (Range, error) {
	cidr, port, hasPort := strings.Cut(strings.TrimSpace(text), ":")
	if !strings.Contains(cidr, "/") {
		cidr += "/32"
	}
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil {
		return Range{}, fmt.Errorf("parse range %q: want an IPv4 address or range and an optional port, such as 10.1.0.0/16:443, or 127.0.0.1:8080 for %s", text, HostName)
	}
	allowed := Range{Prefix: prefix.Masked()}
	if hasPort {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return Range{}, fmt.Errorf("parse range %q: the port must be a number from 1 to 65535; leave it out to allow all", text)
		}
		allowed.Port = uint16(n)
	}
	return allowed, nil
}

// String gives the form that ParseRange reads.
func (g Range) String() string {
	if g.Port == anyPort {
		return g.Prefix.String()
	}
	return fmt.Sprintf("%s:%d", g.Prefix, g.Port)
}

func checkRanges(allowNet []Range) error {
	for _, g := range allowNet {
		if !g.Prefix.IsValid() || !g.Prefix.Addr().Is4() {
			return fmt.Errorf("start network: %q is not an IPv4 range", g)
		}
	}
	return nil
}
