package network

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/rekindle-vm/rekindle/schemas"
)

func TestDomainRuleReadsTheName(t *testing.T) {
	w := newWebWorld(t, nil).start(t, "api.example")
	if got := w.program(t, true).get(api); !bytes.Equal(got.issuer(), w.public.Certificate) {
		t.Error("its TLS was ended by the runner")
	}
	plain := w.program(t, false)
	plain.get("http://API.example./").want(t, http.StatusOK, "")
	w.refusals.want(t)

	// The same address serves another site. The second of these reuses the connection.
	w.program(t, true).goesTo(w, site+":443").fails("https://neighbour.example/")
	w.refusals.await(t, `Refused TLS to neighbour.example:443: the task's allow list does not cover that name; add "neighbour.example:443"`)
	plain.get("http://API.example./", "Host: neighbour.example").want(t, http.StatusForbidden, `add "neighbour.example:80"`)
	plain.get("http://"+site+"/").want(t, http.StatusForbidden, "allow list")
	w.program(t, false).fails("https://" + site + "/")
	w.refusals.await(t, "the connection must name that domain")
	if got := w.requests.all(); len(got) != 2 {
		t.Errorf("the server got %q", got)
	}
}

func TestDomainRuleRefusesWhatHidesItsName(t *testing.T) {
	w := newWebWorld(t, nil).start(t, "api.example")
	for name, sent := range map[string]string{
		"a blank line first":  "\r\nGET / HTTP/1.1\r\nHost: neighbour.example\r\n\r\n",
		"two hosts":           "GET / HTTP/1.1\r\nHost: api.example\r\nHost: neighbour.example\r\n\r\n",
		"a host in its URL":   "GET http://neighbour.example/ HTTP/1.1\r\nHost: api.example\r\nConnection: close\r\n\r\n",
		"no host":             "GET / HTTP/1.0\r\n\r\n",
		"HTTP/2 in the clear": "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
		"a tunnel":            "CONNECT api.example:80 HTTP/1.1\r\nHost: api.example\r\nConnection: close\r\n\r\n",
		"endless headers":     "GET / HTTP/1.1\r\nFiller: " + strings.Repeat("x", 70<<10),
	} {
		conn, err := w.dial(t, "api.example:80")
		must(t, err)
		_, _ = io.WriteString(conn, sent)
		if got, _ := io.ReadAll(conn); bytes.Contains(got, []byte(" 200 ")) {
			t.Errorf("%s: got %q", name, got)
		}
		must(t, conn.Close())
	}
	w.requests.want(t)
}

func TestDomainRuleAllowsNoSwitchToHTTP2(t *testing.T) {
	w := newWebWorld(t, func(out http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(out, r.Header["Upgrade"]) }).start(t, "api.example")
	w.program(t, false).get("http://api.example/", "Connection: Upgrade", "Upgrade: h2c").want(t, http.StatusOK, "[]")
}

func TestAddressRuleAllowsAnyName(t *testing.T) {
	w := newWebWorld(t, nil).start(t, "api.example "+site)
	w.program(t, true).goesTo(w, "api.example:443").get("https://neighbour.example/").want(t, http.StatusOK, "")
}

func TestDomainRuleLetsAServerSpeakFirst(t *testing.T) {
	w := tcpWorld(t, func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, "SSH-2.0\n")
		echo(conn)
	})
	g, _ := w.boot(t, "example.org", "")
	wantReply(t, g.dialUDP(t, nameServerAddr.String()), "example.org", dns.TypeA, "NOERROR "+site)
	conn := g.dialTCP(t, site+":22")
	wantRead(t, conn, "SSH-2.0\n")
	wantEcho(t, conn, "hello")
}

func TestNewRulesEndConnectionsThatAreBeingInspected(t *testing.T) {
	w := newWebWorld(t, nil).bind(t, "api.example").start(t, "api.example")
	var conns []net.Conn
	for _, sent := range []string{"", "\x16\x03\x01", "GET / HTTP/1.1\r\n", "handshake"} {
		conn, err := w.dial(t, "api.example:443")
		must(t, err)
		if conns = append(conns, conn); sent == "handshake" {
			err = tls.Client(conn, &tls.Config{ServerName: "api.example", RootCAs: trusting(w.own)}).HandshakeContext(t.Context())
		} else {
			_, err = io.WriteString(conn, sent)
		}
		must(t, err)
	}
	w.stack.SetRules(nil)
	for _, conn := range conns {
		_, err := io.ReadAll(conn)
		wantError(t, err, "reset")
	}
	awaitNoConns(t, w.stack)
}

func TestTrafficIsCounted(t *testing.T) {
	const size = 100_000
	w := newWebWorld(t, func(out http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = out.Write(make([]byte, 2*size))
	}).bind(t, "api.example").start(t, "public")
	p := w.program(t, false)
	for _, url := range []string{api, "http://en.wikipedia.org/", "https://neighbour.example/"} {
		_, err := p.try(p.request(http.MethodPost, url, bytes.NewReader(make([]byte, size)), bearer))
		must(t, err)
	}
	var got []string
	for _, h := range w.stack.Traffic().Hosts {
		got = append(got, fmt.Sprint(h.Host, ":", h.Port, h.Connections, h.SentBytes/size, h.ReceivedBytes/size, h.Secrets))
	}
	if want := []string{"api.example:443 1 1 2 [KEY]", "en.wikipedia.org:80 1 1 2 []", "neighbour.example:443 1 1 2 []"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestManyHostsCannotHideWhereASecretWent(t *testing.T) {
	w := newWebWorld(t, nil).bind(t, "api.example").start(t, "public")
	for i := range 10 * schemas.MaxHosts {
		w.stack.egress.traffic.open(fmt.Sprintf("host%d.example", i), nameServerAddr)
	}
	w.program(t, false).get(api, bearer)
	var connections int64
	got := w.stack.Traffic().Plus(schemas.Traffic{}).Hosts
	for _, h := range got {
		if connections += h.Connections; (h.Host == "api.example") != (len(h.Secrets) == 1) {
			t.Errorf("got %+v", h)
		}
	}
	if len(got) > schemas.MaxHosts+2 || connections != 10*schemas.MaxHosts+1 {
		t.Errorf("got %d hosts, with %d connections", len(got), connections)
	}
}
