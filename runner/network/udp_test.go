package network

import (
	"net"
	"strings"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// udpWorld has an echo server, which logs what it receives.
func udpWorld(t *testing.T) (*world, *log) {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	received, done := new(log), make(chan struct{})
	go func() {
		defer close(done)
		buf := make([]byte, 1<<16)
		for n, from, err := conn.ReadFrom(buf); err == nil; n, from, err = conn.ReadFrom(buf) {
			received.add(string(buf[:n]))
			_, _ = conn.WriteTo(buf[:n], from)
		}
	}()
	t.Cleanup(func() {
		must(t, conn.Close())
		<-done
	})
	return &world{server: conn.LocalAddr().String()}, received
}

func TestUDPFlowKeepsOneSocket(t *testing.T) {
	w, _ := udpWorld(t)
	g, _ := w.boot(t, site+":123", "")
	conn := g.dialUDP(t, site+":123")
	wantEcho(t, conn, "small")
	wantEcho(t, conn, strings.Repeat("x", maxDatagram))
	w.dials.want(t, "udp "+site+":123")
}

func TestRefusedDatagramGetsAnICMPError(t *testing.T) {
	w := &world{}
	wire, s := bootRaw(t, w.config(t, "example.org", ""))
	// Another name server would be a way around the allow list.
	frame := udpFrame(site+":53", "query")
	wire.in <- frame
	wantUnreachable(t, <-wire.out, frame, header.ICMPv4PortUnreachable)
	must(t, s.Close())
	w.dials.want(t)
	w.refusals.await(t, "Refused UDP to "+site+":53")
}

func TestClosedUDPPortGetsAnICMPError(t *testing.T) {
	// A connected socket keeps its port from others, yet refuses all but its peer.
	peer, _ := udpWorld(t)
	closed, err := net.Dial("udp", peer.server)
	must(t, err)
	defer func() { must(t, closed.Close()) }()
	w := &world{server: closed.LocalAddr().String()}
	wire, _ := bootRaw(t, w.config(t, "public", ""))
	frame := udpFrame(site+":123", "anyone?")
	wire.in <- frame
	wantUnreachable(t, <-wire.out, frame, header.ICMPv4PortUnreachable)
}

func TestStalestFlowMakesRoom(t *testing.T) {
	w, _ := udpWorld(t)
	g, s := w.boot(t, "public", "")
	busy := g.dialUDP(t, site+":123")
	const others = 2 * maxFlows
	for range others {
		wantEcho(t, busy, "again")
		wantEcho(t, g.dialUDP(t, site+":124"), "once")
	}
	if n := len(w.dials.all()); n != others+1 {
		t.Errorf("%d dials, want %d: the busy flow must keep its socket", n, others+1)
	}
	s.udp.mu.Lock()
	defer s.udp.mu.Unlock()
	if n := len(s.udp.flows); n != maxFlows {
		t.Errorf("%d flows, want %d", n, maxFlows)
	}
}
