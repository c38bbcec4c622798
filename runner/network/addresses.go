package network

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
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
func (r Range) String() string {
	if r.Port == anyPort {
		return r.Prefix.String()
	}
	return fmt.Sprintf("%s:%d", r.Prefix, r.Port)
}

func checkRanges(allowNet []Range) error {
	for _, r := range allowNet {
		if !r.Prefix.IsValid() || !r.Prefix.Addr().Is4() {
			return fmt.Errorf("start network: %q is not an IPv4 range", r)
		}
	}
	return nil
}

var loopback = netip.MustParseAddr("127.0.0.1")

// specialRange is a part of the address space that is not public.
type specialRange struct {
	prefix netip.Prefix
	// kind completes the sentence "The address is ...".
	kind string
	// closed ranges cannot be allowed, even with --allow-net.
	closed bool
}

// specialRanges follows IANA's registry of special-purpose addresses. The first match counts.
var specialRanges = []specialRange{
	// Dialling 0.0.0.0 would reach the host's loopback under another name.
	{netip.MustParsePrefix("0.0.0.0/8"), "reserved", true},
	{GuestPrefix.Masked(), "on the VM's own subnet", true},
	{netip.MustParsePrefix("224.0.0.0/4"), "multicast", true},
	{netip.MustParsePrefix("240.0.0.0/4"), "reserved or broadcast", true},

	{netip.MustParsePrefix("127.0.0.0/8"), "the host's loopback", false},
	{netip.MustParsePrefix("10.0.0.0/8"), "private", false},
	{netip.MustParsePrefix("172.16.0.0/12"), "private", false},
	{netip.MustParsePrefix("192.168.0.0/16"), "private", false},
	{netip.MustParsePrefix("169.254.0.0/16"), "link-local", false},
	{netip.MustParsePrefix("100.64.0.0/10"), "behind carrier-grade NAT", false},
	{netip.MustParsePrefix("192.0.0.0/24"), "reserved", false},
	{netip.MustParsePrefix("192.0.2.0/24"), "reserved", false},
	{netip.MustParsePrefix("192.88.99.0/24"), "reserved", false},
	{netip.MustParsePrefix("198.18.0.0/15"), "reserved", false},
	{netip.MustParsePrefix("198.51.100.0/24"), "reserved", false},
	{netip.MustParsePrefix("203.0.113.0/24"), "reserved", false},
	// Azure serves each machine its own configuration from this public address.
	{netip.MustParsePrefix("168.63.129.16/32"), "a cloud platform's own", false},

	// Only the host itself has IPv6, and --allow-net is for IPv4. The first three are all but 2000::/3.
	{netip.MustParsePrefix("::/3"), "IPv6 loopback or reserved", true},
	{netip.MustParsePrefix("4000::/2"), "reserved", true},
	{netip.MustParsePrefix("8000::/1"), "IPv6 that is not public", true},
	{netip.MustParsePrefix("2001::/23"), "reserved", true},
	{netip.MustParsePrefix("2001:db8::/32"), "reserved", true},
	{netip.MustParsePrefix("2002::/16"), "a tunnel to IPv4", true},
	{netip.MustParsePrefix("3fff::/20"), "reserved", true},
}

// hostAddrs knows the addresses of the host's interfaces. They change, and
// listing them is too slow to do for every connection.
type hostAddrs struct {
	list   func() ([]net.Addr, error)
	maxAge time.Duration

	mu     sync.Mutex
	addrs  []netip.Addr
	listed time.Time
}

// thisHost is shared by all stacks.
var thisHost = &hostAddrs{list: net.InterfaceAddrs, maxAge: time.Second}

// classify finds the special range of an address. Its kind is empty for a public one.
func (h *hostAddrs) classify(addr netip.Addr) (specialRange, error) {
	for _, r := range specialRanges {
		if r.prefix.Contains(addr) {
			return r, nil
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.listed) >= h.maxAge {
		if err := h.refresh(); err != nil {
			return specialRange{}, err
		}
	}
	if slices.Contains(h.addrs, addr) {
		return specialRange{kind: "the host's own", closed: addr.Is6()}, nil
	}
	return specialRange{}, nil
}

func (h *hostAddrs) refresh() error {
	found, err := h.list()
	if err != nil {
		return fmt.Errorf("the runner cannot list its own addresses, to tell them from public ones: %w", err)
	}
	h.addrs, h.listed = h.addrs[:0], time.Now()
	for _, a := range found {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			h.addrs = append(h.addrs, prefix.Addr())
		}
	}
	return nil
}
