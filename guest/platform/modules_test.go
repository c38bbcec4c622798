package platform

import (
	"strings"
	"testing"
)

func TestResolveModule(t *testing.T) {
	const (
		aliases = "# Aliases extracted from modules themselves.\nalias rtnl-link-bridge bridge\nalias block-major-7-* loop\n"
		depends = "net/bridge.ko.xz: net/stp.ko.xz net/llc.ko.xz\nblock/loop.ko:\nhw/virtio-rng.ko.xz:\n"
	)
	for request, want := range map[string]string{
		"rtnl-link-bridge": "net/llc.ko.xz net/stp.ko.xz net/bridge.ko.xz",
		"block-major-7-3":  "block/loop.ko",
		"virtio_rng":       "hw/virtio-rng.ko.xz",
		"netdev-*":         "",
		"../block/loop":    "",
	} {
		if got := strings.Join(resolveModule(request, aliases, depends), " "); got != want {
			t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}
