package network

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rekindle-vm/rekindle/schemas"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A public address, as the policy sees it. The world sends nothing there.
const (
	site     = "93.184.216.34"
	siteHTTP = site + ":80"
)

// world is the outside, as a dialer and resolver that record what they are
// asked. Whatever the address, a dial ends at the test's own loopback server.
type world struct {
	server string
	// hold, if set, delays each dial and lookup until it is closed.
	hold chan struct{}

	dials, lookups, refusals log
}

var zone = map[string][]string{
	"example.org.":       {site},
	"api.example.":       {site},
	"neighbour.example.": {site},
	"en.wikipedia.org.":  {"185.15.59.224"},
	"db.corp.example.":   {"10.1.2.3"},
	"mixed.example.":     {"10.1.2.3", "::ffff:" + site, "2001:db8::1"},
	"local.example.":     {"127.0.0.1"},
}

func (w *world) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	w.dials.add(network + " " + address)
	if w.wait(ctx) != nil || w.server == "" {
		return nil, errors.New("no server")
	}
	return (&net.Dialer{Control: limitUnsent}).DialContext(ctx, network, w.server)
}

func (w *world) LookupNetIP(ctx context.Context, _, host string) ([]netip.Addr, error) {
	w.lookups.add(host)
	if w.wait(ctx) != nil || zone[host] == nil {
		return nil, &net.DNSError{Name: host, IsNotFound: host != "broken.example."}
	}
	var addrs []netip.Addr
	for _, a := range zone[host] {
		addrs = append(addrs, netip.MustParseAddr(a))
	}
	return addrs, nil
}

func (w *world) wait(ctx context.Context) error {
	if w.hold != nil {
		select {
		case <-w.hold:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// config takes rules and --allow-net ranges as lists separated by spaces.
func (w *world) config(t testing.TB, allow, allowNet string) Config {
	t.Helper()
	cfg := Config{OnRefusal: w.refusals.add, Dialer: w, Resolver: w}
	for text := range strings.FieldsSeq(allow) {
		rule, err := schemas.ParseNetRule(text)
		must(t, err)
		cfg.Rules = append(cfg.Rules, rule)
	}
	for text := range strings.FieldsSeq(allowNet) {
		allowed, err := ParseRange(text)
		must(t, err)
		cfg.AllowNet = append(cfg.AllowNet, allowed)
	}
	return cfg
}

func (w *world) boot(t testing.TB, allow, allowNet string) (*guest, *Stack) {
	t.Helper()
	g := newGuest(t)
	s, err := Start(g, w.config(t, allow, allowNet))
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return g, s
}

type log struct {
	mu    sync.Mutex
	lines []string
}

func (l *log) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, line)
}

func (l *log) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

func (l *log) want(t testing.TB, lines ...string) {
	t.Helper()
	if got := l.all(); !slices.Equal(got, lines) {
		t.Errorf("got %q, want %q", got, lines)
	}
}

func (l *log) await(t testing.TB, part string) {
	t.Helper()
	eventually(t, "a line with "+part, func() bool { return strings.Contains(strings.Join(l.all(), "\n"), part) })
}

// tcpWorld has a server that runs handle for each connection, and then closes it.
func tcpWorld(t testing.TB, handle func(*net.TCPConn)) *world {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback.AsSlice()})
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			running.Go(func() {
				_ = conn.SetDeadline(deadline())
				handle(conn)
				_ = conn.Close()
			})
		}
	})
	t.Cleanup(func() {
		must(t, listener.Close())
		running.Wait()
	})
	return &world{server: listener.Addr().String()}
}

func echo(conn *net.TCPConn) {
	// Hiding the type avoids splice, which takes two more descriptors a connection.
	_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
}

func wantEcho(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	must(t, err)
	wantRead(t, conn, text)
}

func wantRead(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	got := make([]byte, len(text))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != text {
		t.Fatalf("read %.40q, %v; want %.40q", got, err, text)
	}
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got error %v, want one with %q", err, part)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func deadline() time.Time { return time.Now().Add(time.Minute) }

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for end := deadline(); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// settle gives something that must not happen the time to happen.
func settle() { time.Sleep(200 * time.Millisecond) }
