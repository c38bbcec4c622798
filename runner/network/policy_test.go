package network

import (
	"errors"
	"net"
	"net/netip"
	"testing"
)

func testPolicy(t *testing.T, allow, allowNet string, own func() ([]net.Addr, error)) *policy {
	t.Helper()
	cfg := new(world).config(t, allow, allowNet)
	p := newPolicy(cfg.Rules, cfg.AllowNet)
	p.host = &hostAddrs{list: own}
	return p
}

func owning(addr string) func() ([]net.Addr, error) {
	return func() ([]net.Addr, error) {
		return []net.Addr{&net.IPNet{IP: net.ParseIP(addr), Mask: net.CIDRMask(24, 32)}}, nil
	}
}

func TestCheckDial(t *testing.T) {
	const all = "0.0.0.0/0"
	for _, c := range []struct{ allow, allowNet, dst, refusal string }{
		{"public", "", siteHTTP, ""},
		{"public", "", site + ":0", "port 0"},
		{"public !93.184.0.0/16", "", siteHTTP, "does not cover it"},
		{"public !93.184.0.0/16:443", "", siteHTTP, ""},
		{"public !93.184.0.0/16 " + site, "", siteHTTP, ""},
		{"!10.0.0.0/8", all, "10.1.2.3:80", "private"},
		{"public", "", "172.32.0.1:80", ""},
		{"public", "", "100.128.0.1:80", ""},
		{"public", "", "93.184.216.2:80", ""},
		{"public", all, "93.184.216.1:80", "the host's own"},
		{"public", all, "127.0.0.1:6379", `loopback; add "host.rekindle.internal:6379" to network.allow`},
		{"public", all, "127.9.9.9:80", "loopback"},
		{"public", all, "10.255.255.255:80", "private"},
		{"public", all, "172.31.0.1:80", "private"},
		{"public", all, "192.168.1.1:80", "private"},
		{"public", all, "169.254.1.1:80", "link-local"},
		{"public", all, "100.127.0.1:80", "carrier-grade"},
		{"public", all, "198.19.0.1:80", "reserved"},
		{"public", all, "203.0.113.1:80", "reserved"},
		{all, all, "0.0.0.0:80", "no policy allows"},
		{all, all, "224.0.0.251:5353", "no policy allows"},
		{all, all, "255.255.255.255:67", "no policy allows"},
		{all, all, "198.18.0.1:80", "no policy allows"},
		{all, "", "10.1.2.3:80", "private; the runner needs --allow-net 10.1.2.3/32:80"},
		{"", all, siteHTTP, `"none"`},
		{"example.org", all, siteHTTP, "does not cover it"},
		{"93.184.216.0/24:80", "", siteHTTP, ""},
		{"93.184.216.0/24:443", "", siteHTTP, "does not cover it"},
		{"93.184.216.0/24", "", "93.184.216.1:80", "the host's own; the runner needs"},
		{"93.184.216.0/24", "93.184.216.1", "93.184.216.1:80", ""},
		{"10.1.0.0/16:443", "10.0.0.0/8", "10.1.2.3:443", ""},
		{"10.1.0.0/16:443", "10.0.0.0/8", "10.1.2.3:80", "network.allow"},
		{"10.1.0.0/16:443", "10.0.0.0/8", "10.2.2.3:443", "network.allow"},
		{"10.0.0.0/8", "10.1.0.0/16:443", "10.1.2.3:80", "--allow-net"},
		{"10.0.0.0/8", "10.1.0.0/16:443", "10.2.2.3:443", "--allow-net"},
		{HostName, "127.0.0.1:80", "127.0.0.1:80", ""},
		{HostName, "127.0.0.1:80", "127.0.0.1:81", "--allow-net"},
		{HostName + ":80", "127.0.0.0/8", "127.0.0.1:81", "network.allow"},
		{"*.rekindle.internal", "127.0.0.0/8", "127.0.0.1:80", "network.allow"},
	} {
		t.Run(c.allow+","+c.dst, func(t *testing.T) {
			err := testPolicy(t, c.allow, c.allowNet, owning("93.184.216.1")).checkDial(netip.MustParseAddrPort(c.dst))
			if c.refusal == "" {
				must(t, err)
			} else {
				wantError(t, err, c.refusal)
			}
		})
	}
}

func TestHostAddressesCanChange(t *testing.T) {
	dst := netip.MustParseAddrPort(siteHTTP)
	p := testPolicy(t, "example.org", "", owning("93.184.216.1"))
	must(t, p.admit("example.org", dst.Addr()))
	must(t, p.checkDial(dst))
	p.host.list = owning(site)
	wantError(t, p.checkDial(dst), "the host's own")
	p.host.list = func() ([]net.Addr, error) { return nil, errors.New("out of descriptors") }
	wantError(t, p.checkDial(dst), "cannot list its own addresses")
}

func TestResolvedAddressesAreBounded(t *testing.T) {
	p := testPolicy(t, "example.org", "", owning("10.0.0.1"))
	inUse, unused := netip.MustParseAddrPort(siteHTTP), netip.MustParseAddrPort("93.0.0.0:80")
	must(t, p.admit("example.org", inUse.Addr()))
	for addr, i := unused.Addr(), 0; i < 2*maxResolved; addr, i = addr.Next(), i+1 {
		must(t, p.admit("example.org", addr))
		must(t, p.checkDial(inUse))
	}
	wantError(t, p.checkDial(unused), "does not cover it")
}

func TestParseRange(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.0.0/8": "10.0.0.0/8", " 10.1.2.3/16:443 ": "10.1.0.0/16:443", "127.0.0.1": "127.0.0.1/32", "127.0.0.1:65535": "127.0.0.1/32:65535",
	} {
		if got, err := ParseRange(text); err != nil || got.String() != want {
			t.Errorf("ParseRange(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "IPv4", "example.org": "IPv4", "10.0.0.0/33": "IPv4", "fd00::/8": "IPv4", "::ffff:10.0.0.1": "IPv4",
		"10.0.0.0/8:": "1 to 65535", "10.0.0.0/8:0": "1 to 65535", "10.0.0.0/8:65536": "1 to 65535", "10.0.0.1:http": "1 to 65535",
	} {
		_, err := ParseRange(text)
		wantError(t, err, want)
	}
	_, err := Start(nil, Config{AllowNet: []Range{{}}})
	wantError(t, err, "not an IPv4 range")
}

func TestCheckHostDial(t *testing.T) {
	allowNet := []Range{{Prefix: netip.MustParsePrefix("10.1.0.0/16"), Port: 443}}
	for dst, refusal := range map[string]string{
		"93.184.216.34:443":            "",
		"[2606:2800:220::1]:443":       "",
		"[64:ff9b::93.184.216.34]:443": "",
		"10.1.2.3:443":                 "",
		"[::ffff:10.1.2.3]:443":        "",
		"10.1.2.3:80":                  "private; the runner needs --allow-net 10.1.2.3/32:80",
		"169.254.1.1:80":               "link-local",
		"0.0.0.0:80":                   "no policy allows",
		"[::ffff:127.0.0.1]:80":        "loopback",
		"[64:ff9b::10.1.2.3]:443":      "private",
		"[::1]:80":                     "no policy allows",
		"[::]:80":                      "no policy allows",
		"[::10.1.2.3]:443":             "no policy allows",
		"[fd00::1]:80":                 "no policy allows",
		"[fe80::1%lo]:80":              "no policy allows",
		"[2002:a01:203::1]:443":        "no policy allows",
	} {
		t.Run(dst, func(t *testing.T) {
			err := CheckHostDial(netip.MustParseAddrPort(dst), allowNet)
			if refusal == "" {
				must(t, err)
			} else {
				wantError(t, err, refusal)
			}
		})
	}
}
