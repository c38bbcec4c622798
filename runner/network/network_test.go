package network

import (
	"io"
	"net"
	"runtime"
	"testing"

	"github.com/miekg/dns"
	"go.uber.org/goleak"
)

func TestPauseHoldsTCPAndLookups(t *testing.T) {
	var received log
	w := tcpWorld(t, func(conn *net.TCPConn) {
		buf := make([]byte, 100)
		for n, err := conn.Read(buf); err == nil; n, err = conn.Read(buf) {
			received.add(string(buf[:n]))
			_, _ = conn.Write(buf[:n])
		}
		received.add("end")
	})
	g, s := w.boot(t, "public", "")
	writer, closer := g.dialTCP(t, siteHTTP), g.dialTCP(t, siteHTTP)
	wantEcho(t, writer, "before")

	s.Pause()
	s.Pause()
	_, err := io.WriteString(writer, "during")
	must(t, err)
	must(t, closer.CloseWrite())
	resolver := g.dialUDP(t, "198.18.0.1:53")
	sendQuery(t, resolver, "example.org", dns.TypeA)
	connected := make(chan error, 1)
	go func() {
		_, err := g.tryTCP(site + ":81")
		connected <- err
	}()
	settle()
	received.want(t, "before")
	w.lookups.want(t)
	w.dials.want(t, "tcp "+siteHTTP, "tcp "+siteHTTP)

	s.Resume()
	s.Resume()
	wantRead(t, writer, "during")
	received.await(t, "end")
	must(t, <-connected)
	if got := readReply(t, resolver); got != "NOERROR "+site {
		t.Errorf("lookup gave %q", got)
	}
}

func TestPauseDropsDatagramsAndKeepsTheFlow(t *testing.T) {
	w, received := udpWorld(t)
	wire, s := bootRaw(t, w.config(t, "public", ""))
	wire.in <- udpFrame(siteHTTP, "before")
	<-wire.out
	s.Pause()
	wire.in <- udpFrame(siteHTTP, "during")
	wire.in <- nil // taken only once the last frame is dealt with
	s.Resume()
	wire.in <- udpFrame(siteHTTP, "after")
	<-wire.out
	received.want(t, "before", "after")
	w.dials.want(t, "udp "+siteHTTP)
}

func TestLostFramesAreSentAgain(t *testing.T) {
	g, _ := tcpWorld(t, echo).boot(t, "public", "")
	conn := g.dialTCP(t, siteHTTP)
	g.deaf.Store(true)
	_, err := io.WriteString(conn, "hello")
	must(t, err)
	settle()
	g.deaf.Store(false)
	wantRead(t, conn, "hello")
}

// The wire is never read here, so both of its methods block.
func TestCloseEndsWorkInEveryStage(t *testing.T) {
	for name, prepare := range map[string]func(*world, *Stack){
		"in the handshake": func(*world, *Stack) {},
		"dialling":         func(w *world, _ *Stack) { w.hold = make(chan struct{}) },
		"paused":           func(_ *world, s *Stack) { s.Pause() },
	} {
		t.Run(name, func(t *testing.T) {
			w := tcpWorld(t, echo)
			wire, s := bootRaw(t, w.config(t, "public", ""))
			before := goleak.IgnoreCurrent()
			prepare(w, s)
			query, err := new(dns.Msg).SetQuestion("example.org.", dns.TypeA).Pack()
			must(t, err)
			for _, frame := range [][]byte{synFrame(siteHTTP), synFrame("198.18.0.1:53"), udpFrame("198.18.0.1:53", string(query)), nil} {
				wire.in <- frame
			}
			settle()
			must(t, s.Close())
			if n := len(s.tcp.conns) + len(s.dns.queries); n != 0 {
				t.Errorf("%d connections and queries are left", n)
			}
			goleak.VerifyNone(t, before)
		})
	}
}

func TestCloseRacesWithNewConnections(t *testing.T) {
	w := tcpWorld(t, echo)
	for range 100 {
		wire, s := bootRaw(t, w.config(t, "public", ""))
		wire.in <- synFrame(siteHTTP)
		wire.in <- synFrame("198.18.0.1:53")
		must(t, s.Close())
		if n := len(s.tcp.conns); n != 0 {
			t.Fatalf("%d connections are left", n)
		}
	}
}

func TestDeadLinkResetsConnections(t *testing.T) {
	ended := make(chan error, 1)
	g, _ := tcpWorld(t, func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, "hello")
		_, err := io.ReadAll(conn)
		ended <- err
	}).boot(t, "public", "")
	wantRead(t, g.dialTCP(t, siteHTTP), "hello")
	g.nic.Close()
	wantError(t, <-ended, "reset")
}

// idleCost starts stacks that each see one frame, and gives the bytes and goroutines of one.
func idleCost(t testing.TB, frame []byte) (bytes, goroutines float64) {
	const stacks = 200
	measure := func() (float64, float64) {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc + m.StackInuse), float64(runtime.NumGoroutine())
	}
	bytesBefore, goroutinesBefore := measure()
	for range stacks {
		wire, _ := bootRaw(t, Config{Dialer: &world{}, Resolver: &world{}})
		wire.in <- frame
		<-wire.out
	}
	bytes, goroutines = measure()
	return (bytes - bytesBefore) / stacks, (goroutines - goroutinesBefore) / stacks
}

func TestIdleStackIsSmall(t *testing.T) {
	check := func(when string, frame []byte, maxKiB, maxGoroutines int) {
		bytes, goroutines := idleCost(t, frame)
		t.Logf("%s: %.0f KiB and %.1f goroutines a stack", when, bytes/1024, goroutines)
		if int(bytes/1024) > maxKiB || int(goroutines) > maxGoroutines {
			t.Errorf("%s: want at most %d KiB and %d goroutines", when, maxKiB, maxGoroutines)
		}
	}
	check("before any TCP", arpFrame(Gateway), 128, 2)
	cpus := runtime.GOMAXPROCS(0)
	check("after TCP", synFrame(siteHTTP), 192+16*cpus, 2+cpus)
}
