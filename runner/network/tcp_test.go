package network

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
)

func awaitNoConns(t *testing.T, s *Stack) {
	t.Helper()
	eventually(t, "all connections to be freed", func() bool { return len(s.tcp.conns)+len(s.tcp.large) == 0 })
}

func TestTCPCarriesDataBothWays(t *testing.T) {
	w := tcpWorld(t, echo)
	g, s := w.boot(t, "public", "")
	sent := make([]byte, 1<<20)
	_, err := rand.NewChaCha8([32]byte{}).Read(sent)
	must(t, err)
	var all errgroup.Group
	for range maxLargeBuffers + 4 { // some must make do with small buffers
		conn := g.dialTCP(t, siteHTTP)
		all.Go(func() error {
			if _, err := conn.Write(sent); err != nil {
				return err
			}
			return conn.CloseWrite()
		})
		all.Go(func() error {
			if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
				return fmt.Errorf("echo of %d bytes differs: %w", len(got), err)
			}
			return nil
		})
	}
	must(t, all.Wait())
	awaitNoConns(t, s)
	w.refusals.want(t)
}

func TestNewRulesEndTheConnectionsThatTheyDoNotAllow(t *testing.T) {
	w := tcpWorld(t, echo)
	g, s := w.boot(t, "public", "")
	kept, ended := g.dialTCP(t, siteHTTP), g.dialTCP(t, site+":443")
	wantEcho(t, ended, "before")
	s.SetRules(w.config(t, "public:80", "").Rules)
	wantEcho(t, kept, "after")
	_, err := io.ReadAll(ended)
	wantError(t, err, "reset")
	_, err = g.tryTCP(site + ":443")
	wantError(t, err, "refused")
}

func TestGuestCanSendAfterServerHalfCloses(t *testing.T) {
	received := make(chan []byte, 1)
	g, s := tcpWorld(t, func(conn *net.TCPConn) {
		_ = conn.CloseWrite()
		data, _ := io.ReadAll(conn)
		received <- data
	}).boot(t, "public", "")
	conn := g.dialTCP(t, siteHTTP)
	_, err := io.ReadAll(conn)
	must(t, err)
	sent := bytes.Repeat([]byte("late"), 100_000)
	_, err = conn.Write(sent)
	must(t, err)
	must(t, conn.Close())
	if got := <-received; !bytes.Equal(got, sent) {
		t.Errorf("server got %d bytes of %d", len(got), len(sent))
	}
	awaitNoConns(t, s)
}

func TestServerResetReachesGuest(t *testing.T) {
	g, s := tcpWorld(t, func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.SetLinger(0)
	}).boot(t, "public", "")
	conn := g.dialTCP(t, siteHTTP)
	_, err := conn.Write([]byte{0})
	must(t, err)
	_, err = io.ReadAll(conn)
	wantError(t, err, "reset")
	awaitNoConns(t, s)
}

func TestGuestResetReachesServer(t *testing.T) {
	ended := make(chan error, 1)
	g, s := tcpWorld(t, func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, "ab")
		_, err := io.ReadAll(conn)
		ended <- err
	}).boot(t, "public", "")
	conn := g.dialTCP(t, siteHTTP)
	wantRead(t, conn, "a")
	must(t, conn.Close()) // with data unread, which makes it a reset
	wantError(t, <-ended, "reset")
	awaitNoConns(t, s)
}

func TestUploadFailsWhenServerHangsUp(t *testing.T) {
	g, s := tcpWorld(t, func(*net.TCPConn) {}).boot(t, "public", "")
	conn, err := g.tryTCP(siteHTTP)
	for sent := 0; err == nil; sent++ {
		if sent == 1000 {
			t.Fatal("the upload goes on")
		}
		_, err = conn.Write(make([]byte, 64<<10))
	}
	if os.IsTimeout(err) {
		t.Fatal("the upload hangs")
	}
	awaitNoConns(t, s)
}

func TestFailedDialFailsTheConnect(t *testing.T) {
	w := &world{}
	g, s := w.boot(t, "public", "")
	_, err := g.tryTCP(siteHTTP)
	wantError(t, err, "refused")
	must(t, s.Close())
	w.dials.want(t, "tcp "+siteHTTP)
	w.refusals.want(t)
}

func TestRefusedConnectionIsNeverDialled(t *testing.T) {
	w := tcpWorld(t, echo)
	g, s := w.boot(t, "public", "")
	for range 3 {
		_, err := g.tryTCP("10.1.2.3:443")
		wantError(t, err, "refused")
	}
	must(t, s.Close())
	w.dials.want(t)
	w.refusals.want(t, `Refused TCP to 10.1.2.3:443: the address is private; add "10.1.2.3:443" to network.allow, and the runner needs --allow-net 10.1.2.3/32:443.`)
}

func TestHostAliasReachesLoopbackThroughTheDefaultDialer(t *testing.T) {
	w := tcpWorld(t, echo)
	cfg := w.config(t, HostName, w.server)
	cfg.Dialer = nil
	g := newGuest(t)
	s, err := Start(g, cfg)
	must(t, err)
	port := netip.MustParseAddrPort(w.server).Port()
	wantEcho(t, g.dialTCP(t, netip.AddrPortFrom(HostAlias, port).String()), "hello")
	must(t, s.Close())
}

func TestConnectionsAreCapped(t *testing.T) {
	w := tcpWorld(t, echo)
	g, s := w.boot(t, "public", "")
	first := g.dialTCP(t, siteHTTP)
	for range maxConns - 1 {
		g.dialTCP(t, siteHTTP)
	}
	for range 2000 {
		_, err := g.tryTCP(siteHTTP)
		wantError(t, err, "refused")
	}
	w.refusals.await(t, "512 open")
	if n := len(w.dials.all()); n != maxConns {
		t.Errorf("%d dials, want %d", n, maxConns)
	}
	wantEcho(t, first, "undisturbed")
	must(t, first.Close())
	eventually(t, "a free slot", func() bool { return len(s.tcp.conns) < maxConns })
	wantEcho(t, g.dialTCP(t, siteHTTP), "room again")
}

// endless is a dialer whose one connection yields data forever, in pieces of one size.
type endless struct {
	net.Conn
	piece int
	reads atomic.Int64
}

func (e *endless) DialContext(context.Context, string, string) (net.Conn, error) { return e, nil }
func (e *endless) Close() error                                                  { return nil }

func (e *endless) Write(p []byte) (int, error) { return len(p), nil }

func (e *endless) Read(p []byte) (int, error) {
	e.reads.Add(1)
	return min(len(p), e.piece), nil
}

func TestStalledGuestStopsTheDownload(t *testing.T) {
	for piece, maxReads := range map[int]int64{1: maxSmallWrites, 4096: smallBuffer/4096 + 1} {
		g, server := newGuest(t), &endless{piece: piece}
		cfg := new(world).config(t, "public", "")
		cfg.Dialer = server
		s, err := Start(deafAfterHandshake{g}, cfg)
		must(t, err)
		g.dialTCP(t, siteHTTP)
		eventually(t, "the buffer to fill", func() bool { return server.reads.Load() >= maxReads-1 })
		settle()
		if got := server.reads.Load(); got > maxReads {
			t.Errorf("took %d pieces of %d bytes, want at most %d", got, piece, maxReads)
		}
		must(t, s.Close())
	}
}

func BenchmarkDownload(b *testing.B) {
	block := make([]byte, 1<<20)
	g, _ := tcpWorld(b, func(conn *net.TCPConn) {
		for err := error(nil); err == nil; {
			_, err = conn.Write(block)
		}
	}).boot(b, "public", "")
	conn := g.dialTCP(b, siteHTTP)
	buf := make([]byte, len(block))
	b.SetBytes(int64(len(buf)))
	b.ReportAllocs()
	for b.Loop() {
		_, err := io.ReadFull(conn, buf)
		must(b, err)
	}
}
