package network

import (
	"cmp"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func sendQuery(t *testing.T, conn net.Conn, name string, qtype uint16) {
	t.Helper()
	must(t, (&dns.Conn{Conn: conn}).WriteMsg(new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype)))
}

// readReply gives the response code and the addresses.
func readReply(t *testing.T, conn net.Conn) string {
	t.Helper()
	reply, err := (&dns.Conn{Conn: conn}).ReadMsg()
	must(t, err)
	got := dns.RcodeToString[reply.Rcode]
	for _, record := range reply.Answer {
		got += " " + record.(*dns.A).A.String()
	}
	return got
}

func wantReply(t *testing.T, conn net.Conn, name string, qtype uint16, want string) {
	t.Helper()
	sendQuery(t, conn, name, qtype)
	if got := readReply(t, conn); got != want {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func TestLookups(t *testing.T) {
	for _, c := range []struct {
		allow, allowNet, name string
		qtype                 uint16
		reply, refusal        string
		goesOut               bool
	}{
		{allow: "public", name: "Example.ORG", reply: "NOERROR " + site, goesOut: true},
		{allow: "public", name: "missing.example", reply: "NXDOMAIN", goesOut: true},
		{allow: "public", name: "broken.example", reply: "SERVFAIL", goesOut: true},
		{allow: "public", name: "mixed.example", reply: "NOERROR " + site, goesOut: true},
		{allow: "public", name: "db.corp.example", reply: "NXDOMAIN", refusal: "it resolves to 10.1.2.3, and the address is private", goesOut: true},
		{allow: "public", name: "example.org", qtype: dns.TypeAAAA, reply: "NOERROR"},
		{allow: "public", name: "example.org", qtype: dns.TypeTXT, reply: "NOERROR", refusal: "TXT records of example.org"},
		{allow: "public", name: "3.2.1.10.in-addr.arpa", qtype: dns.TypePTR, reply: "NXDOMAIN"},
		{allow: "public", name: `\027[2J\010.example`, reply: "NXDOMAIN", refusal: "Refused a lookup of a malformed name: a host name"},
		{allow: "", name: "example.org", reply: "NXDOMAIN", refusal: `network is "none"`},
		{allow: "", allowNet: "127.0.0.0/8", name: HostName, reply: "NXDOMAIN", refusal: `network is "none"`},
		{allow: site, name: "example.org", reply: "NXDOMAIN", refusal: `add "example.org" to network.allow`},
		{allow: "example.org", name: "data.example.org", reply: "NXDOMAIN", refusal: "does not cover it"},
		{allow: "*.wikipedia.org", name: "en.wikipedia.org", reply: "NOERROR 185.15.59.224", goesOut: true},
		{allow: "*.wikipedia.org", name: "wikipedia.org", reply: "NXDOMAIN", refusal: "does not cover it"},
		{allow: "*.wikipedia.org", name: "notwikipedia.org", reply: "NXDOMAIN", refusal: "does not cover it"},
		{allow: "*.wikipedia.org", name: `data\.wikipedia.org`, reply: "NXDOMAIN", refusal: "malformed"},
		{allow: "db.corp.example", name: "db.corp.example", reply: "NXDOMAIN", refusal: "needs --allow-net 10.1.2.3/32", goesOut: true},
		{allow: "db.corp.example", allowNet: "10.0.0.0/8:5432", name: "db.corp.example", reply: "NOERROR 10.1.2.3", goesOut: true},
		{allow: "db.corp.example:80", allowNet: "10.0.0.0/8:5432", name: "db.corp.example", reply: "NXDOMAIN", refusal: "--allow-net", goesOut: true},
		{allow: "local.example", allowNet: "127.0.0.0/8", name: "local.example", reply: "NXDOMAIN", refusal: "the host's loopback", goesOut: true},
		{allow: "public " + HostName, allowNet: "127.0.0.0/8", name: "local.example", reply: "NOERROR 198.18.0.254", goesOut: true},
		{allow: "public", allowNet: "127.0.0.0/8", name: HostName, reply: "NXDOMAIN", refusal: `add "host.rekindle.internal"`},
		{allow: HostName, name: HostName, reply: "NXDOMAIN", refusal: "--allow-net 127.0.0.1/32"},
		{allow: HostName + ":80", allowNet: "127.0.0.1:80", name: HostName, reply: "NOERROR 198.18.0.254"},
		{allow: "127.0.0.0/8", allowNet: "127.0.0.1:80", name: HostName, reply: "NOERROR 198.18.0.254"},
	} {
		t.Run(c.allow+","+c.name, func(t *testing.T) {
			w := &world{}
			g, s := w.boot(t, c.allow, c.allowNet)
			for _, conn := range []net.Conn{g.dialUDP(t, "198.18.0.1:53"), g.dialTCP(t, "198.18.0.1:53")} {
				wantReply(t, conn, c.name, cmp.Or(c.qtype, dns.TypeA), c.reply)
			}
			must(t, s.Close())
			if got := w.lookups.all(); (len(got) > 0) != c.goesOut {
				t.Errorf("the host looked up %q", got)
			}
			if got := strings.Join(w.refusals.all(), "\n"); !strings.Contains(got, c.refusal) || (got == "") != (c.refusal == "") {
				t.Errorf("refusals %q, want %q", got, c.refusal)
			}
			w.dials.want(t)
		})
	}
}

func TestNameOpensItsAddressOnItsPort(t *testing.T) {
	w := tcpWorld(t, echo)
	g, _ := w.boot(t, "example.org:6379", "")
	_, err := g.tryTCP(site + ":6379")
	wantError(t, err, "refused")
	wantReply(t, g.dialUDP(t, "198.18.0.1:53"), "example.org", dns.TypeA, "NOERROR "+site)
	wantEcho(t, g.dialTCP(t, site+":6379"), "hello")
	_, err = g.tryTCP(site + ":22")
	wantError(t, err, "refused")
	w.dials.want(t, "tcp "+site+":6379")
}

func TestQueriesInFlightAreCapped(t *testing.T) {
	w := &world{hold: make(chan struct{})}
	g, s := w.boot(t, "public", "")
	conn := g.dialUDP(t, "198.18.0.1:53")
	wantReply(t, conn, "example.org", dns.TypeAAAA, "NOERROR") // settles ARP
	eventually(t, "a free slot", func() bool { return len(s.dns.queries) == 0 })
	for i := range maxQueries + 1 {
		sendQuery(t, conn, fmt.Sprintf("n%d.example", i), dns.TypeA)
	}
	w.refusals.await(t, "128 under way")
	close(w.hold)
	for range maxQueries {
		readReply(t, conn)
	}
	if n := len(w.lookups.all()); n != maxQueries {
		t.Errorf("%d lookups, want %d", n, maxQueries)
	}
}

func TestLargestReplyFitsPlainUDP(t *testing.T) {
	name := strings.Repeat(strings.Repeat("a", 62)+".", 4) + "b."
	for i := range 100 {
		zone[name] = append(zone[name], fmt.Sprintf("93.184.216.%d", i))
	}
	defer delete(zone, name)
	query, err := new(dns.Msg).SetQuestion(name, dns.TypeA).Pack()
	must(t, err)
	reply, err := newNameServer(nil, newEgress(new(world).config(t, "public", ""))).answer(t.Context(), query)
	must(t, err)
	if len(reply) < 500 || len(reply) > dns.MinMsgSize {
		t.Errorf("the reply has %d bytes, want just under %d", len(reply), dns.MinMsgSize)
	}
}
