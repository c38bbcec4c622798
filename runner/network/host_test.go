package network

import (
	"net/netip"
	"testing"
)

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
