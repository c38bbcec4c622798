package isolation

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// zone is what the world's name server knows. To a runner, 93.184.216.0/24 is public.
var zone = map[string]string{
	"api.example.":     "93.184.216.1",
	"en.wiki.example.": "93.184.216.2",
	"other.example.":   "93.184.216.3",
	"db.example.":      "10.1.0.5",
	"vault.example.":   "10.2.0.5",
	"rebound.example.": "127.0.0.1",
}

// routeWorld makes the namespace answer for all addresses. They are routed and not
// assigned, so a runner does not take them for its host's own.
func routeWorld() error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(links, func(link netlink.Link) bool { return link.Attrs().Flags&net.FlagUp != 0 }) {
		return errors.New("this network namespace is in use")
	}
	lo := links[0]
	all := &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}
	return errors.Join(netlink.LinkSetUp(lo), netlink.RouteAdd(&netlink.Route{
		LinkIndex: lo.Attrs().Index, Dst: all, Src: net.IPv4(127, 0, 0, 1),
		Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
	}))
}

// world is all that lies beyond the runner: a name server, and on each address
// of the zone two ports that say hello. It records who is called.
type world struct {
	mu    sync.Mutex
	calls []string
}

func startWorld(t *testing.T) *world {
	w := &world{}
	for _, address := range zone {
		for _, port := range []string{":80", ":81"} {
			w.serveTCP(t, address+port)
			w.serveUDP(t, address+port)
		}
	}
	socket, err := net.ListenPacket("udp4", "127.0.0.1:53")
	check(t, err)
	t.Cleanup(func() { check(t, socket.Close()) })
	go func() { _ = dns.ActivateAndServe(nil, socket, w) }() // until the socket is closed
	return w
}

// useOwnResolver points programs that start later at the world's name server.
func useOwnResolver(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	check(t, os.WriteFile(path, []byte("nameserver 127.0.0.1\n"), 0o644))
	check(t, unix.Mount(path, "/etc/resolv.conf", "", unix.MS_BIND, ""))
	t.Cleanup(func() { check(t, unix.Unmount("/etc/resolv.conf", unix.MNT_DETACH)) })
}

func (w *world) serveTCP(t *testing.T, address string) {
	listener, err := net.Listen("tcp4", address)
	check(t, err)
	t.Cleanup(func() { check(t, listener.Close()) })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			w.record("tcp " + address)
			_, _ = io.WriteString(conn, "hello") // the task shows what it got
			_ = conn.Close()
		}
	}()
}

func (w *world) serveUDP(t *testing.T, address string) {
	socket, err := net.ListenPacket("udp4", address)
	check(t, err)
	t.Cleanup(func() { check(t, socket.Close()) })
	go func() {
		for buf := make([]byte, 64); ; {
			_, sender, err := socket.ReadFrom(buf)
			if err != nil {
				return
			}
			w.record("udp " + address)
			_, _ = socket.WriteTo([]byte("hello"), sender) // the task shows what it got
		}
	}()
}

func (w *world) ServeDNS(out dns.ResponseWriter, query *dns.Msg) {
	name, reply := query.Question[0].Name, new(dns.Msg).SetReply(query)
	w.record("lookup " + strings.TrimSuffix(name, "."))
	if addr, err := netip.ParseAddr(zone[name]); err == nil {
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: addr.AsSlice()}}
	} else {
		reply.Rcode = dns.RcodeNameError
	}
	reply.RecursionAvailable = true
	_ = out.WriteMsg(reply) // the resolver asks again
}

func (w *world) record(call string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls = append(w.calls, call)
}

// expect checks that these calls and no others have arrived since it last looked.
func (w *world) expect(t *testing.T, want []string) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	set := func(calls []string) string {
		return fmt.Sprintf("%q", slices.Compact(slices.Sorted(slices.Values(calls))))
	}
	if got := set(w.calls); got != set(want) {
		t.Errorf("the world saw %s, want %s", got, set(want))
	}
	w.calls = nil
}
