package network

import (
	"strings"
	"testing"

	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

// fuzzRule is all that a fuzzed guest is allowed.
const fuzzRule = "*.wikipedia.org"

func packQuery(t testing.TB, name string, qtype uint16) []byte {
	query, err := new(dns.Msg).SetQuestion(name, qtype).Pack()
	must(t, err)
	return query
}

// FuzzFrames checks that no frames panic a stack or get past its policy.
func FuzzFrames(f *testing.F) {
	query := packQuery(f, "example.org.", dns.TypeA)
	seeds := [][]byte{
		arpFrame(Gateway), pingFrame(), udpFrame("198.18.0.1:53", string(query)), udpFrame("10.1.2.3:53", "x"),
		synFrame("198.18.0.1:53"), synFrame(siteHTTP), synFrame("224.0.0.1:80"), synFrame("255.255.255.255:80"), synFrame("198.18.0.2:80"),
		tcpFrame("198.18.0.1:53", header.TCPFlagAck|header.TCPFlagFin, 1, 1, query), make([]byte, 13),
	}
	for i, seed := range seeds {
		f.Add(seed, seeds[(i+5)%len(seeds)])
		f.Add(seed[:len(seed)-3], seed)
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		w := &world{}
		wire, s := bootRaw(t, w.config(t, fuzzRule, ""))
		for _, frame := range [][]byte{first, second, first, nil} {
			wire.in <- frame[:min(len(frame), driver.MaxFrame)]
		}
		must(t, s.Close())
		w.wantNothingForbidden(t)
	})
}

// FuzzQuery does the same for the name server, whose replies must also fit plain UDP.
func FuzzQuery(f *testing.F) {
	for _, name := range []string{"en.wikipedia.org.", "example.org.", `a\.wikipedia.org.`, `\027[2J.wikipedia.org.`, HostName + "."} {
		f.Add(packQuery(f, name, dns.TypeA))
		f.Add(packQuery(f, name, dns.TypeTXT))
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		w := &world{}
		out := newEgress(w.config(t, fuzzRule, ""))
		if reply, err := newNameServer(nil, out).answer(t.Context(), query); err == nil && len(reply) > dns.MinMsgSize {
			t.Errorf("the reply has %d bytes", len(reply))
		}
		out.refusals.wait()
		w.wantNothingForbidden(t)
	})
}

// wantNothingForbidden checks that fuzzRule has held, and that refusals are plain text.
func (w *world) wantNothingForbidden(t *testing.T) {
	t.Helper()
	for _, dial := range w.dials.all() {
		if !strings.Contains(dial, " 185.15.59.224:") {
			t.Errorf("dialled %s", dial)
		}
	}
	for _, name := range w.lookups.all() {
		if !dns.IsSubDomain("wikipedia.org.", name) {
			t.Errorf("looked up %q", name)
		}
	}
	for _, refusal := range w.refusals.all() {
		if strings.ContainsFunc(refusal, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("refusal %q is not plain text", refusal)
		}
	}
}
