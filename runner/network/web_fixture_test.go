package network

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	stdlog "log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/rekindle-vm/rekindle/runner/network/web"
	"github.com/rekindle-vm/rekindle/schemas"
)

const placeholder, value = "rekindle-secret-KEY-01234567", "sk-live/0123456789+abcdefghij"

// webWorld has one server behind every name: port 80 speaks HTTP, and every other HTTPS.
type webWorld struct {
	world
	plain, secure *httptest.Server
	// public vouches for the server, and own is the VM's.
	public, own *web.Authority
	secrets     atomic.Pointer[web.Secrets]
	// requests has each that the server got, without its body.
	requests log

	guest *guest
	stack *Stack
}

func newWebWorld(t *testing.T, handler http.HandlerFunc) *webWorld {
	w := &webWorld{public: newAuthority(t), own: newAuthority(t)}
	recording := http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		dump, _ := httputil.DumpRequest(r, false)
		w.requests.add(string(dump))
		if handler != nil {
			handler(out, r)
		}
	})
	w.plain, w.secure = httptest.NewServer(recording), httptest.NewUnstartedServer(recording)
	w.secure.EnableHTTP2, w.secure.Config.ErrorLog = true, stdlog.New(io.Discard, "", 0)
	w.secure.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return w.public.Issue(hello.ServerName)
	}}
	w.secure.StartTLS()
	t.Cleanup(w.plain.Close)
	t.Cleanup(w.secure.Close)
	w.secrets.Store(new(web.Secrets))
	return w
}

func newAuthority(t testing.TB) *web.Authority {
	a, err := web.NewAuthority()
	must(t, err)
	return a
}

func trusting(authorities ...*web.Authority) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, a := range authorities {
		pool.AppendCertsFromPEM(a.PEM())
	}
	return pool
}

func (w *webWorld) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	w.dials.add(network + " " + address)
	switch {
	case strings.HasPrefix(address, "127.0.0.1:"): // the test's own proxy
	case strings.HasSuffix(address, ":80"):
		address = w.plain.Listener.Addr().String()
	default:
		address = w.secure.Listener.Addr().String()
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// bind gives the VM the secret KEY.
func (w *webWorld) bind(t *testing.T, hosts ...string) *webWorld {
	rules, err := schemas.ParseSecretHosts(hosts)
	must(t, err)
	w.secrets.Store(&web.Secrets{{Name: "KEY", Placeholder: placeholder, Value: value, Hosts: rules, Headers: schemas.DefaultSecretHeaders}})
	return w
}

func (w *webWorld) start(t *testing.T, allow string, changes ...func(*Config)) *webWorld {
	cfg := w.config(t, allow, "")
	cfg.Dialer, cfg.Authority, cfg.Roots = w, w.own, trusting(w.public)
	cfg.Secrets = func() web.Secrets { return *w.secrets.Load() }
	for _, change := range changes {
		change(&cfg)
	}
	var err error
	w.guest = newGuest(t)
	w.stack, err = Start(w.guest, cfg)
	must(t, err)
	t.Cleanup(func() { must(t, w.stack.Close()) })
	return w
}

// dial looks a name up and connects, as a program in the guest does.
func (w *webWorld) dial(t *testing.T, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	if _, err := netip.ParseAddr(host); err != nil {
		conn := w.guest.dialUDP(t, nameServerAddr.String())
		sendQuery(t, conn, host, dns.TypeA)
		reply := strings.Fields(readReply(t, conn))
		if must(t, conn.Close()); len(reply) < 2 {
			return nil, fmt.Errorf("look up %s: %s", host, reply[0])
		}
		host = reply[1]
	}
	conn, err := w.guest.tryTCP(net.JoinHostPort(host, port))
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// program is an HTTP client in the guest, which follows no redirect.
type program struct {
	*http.Client
	*testing.T
	transport *http.Transport
}

func (w *webWorld) program(t *testing.T, http2 bool) program {
	transport := &http.Transport{
		DialContext:     func(_ context.Context, _, address string) (net.Conn, error) { return w.dial(t, address) },
		TLSClientConfig: &tls.Config{RootCAs: trusting(w.public, w.own), NextProtos: []string{"http/1.1"}}, ForceAttemptHTTP2: http2, DisableCompression: true,
	}
	t.Cleanup(transport.CloseIdleConnections)
	return program{&http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}, t, transport}
}

// goesTo has every connection go to one address, whatever its URL says.
func (p program) goesTo(w *webWorld, address string) program {
	p.transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return w.dial(p.T, address) }
	return p
}

// request takes headers as "Name: value".
func (p program) request(method, url string, body io.Reader, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(p.Context(), method, url, body)
	must(p, err)
	for _, header := range headers {
		name, text, _ := strings.Cut(header, ": ")
		if req.Header.Add(name, text); name == "Host" {
			req.Host = text
		}
	}
	return req
}

// answer is a response that has been read to its end.
type answer struct {
	*http.Response
	body string
}

func (p program) try(req *http.Request) (answer, error) {
	resp, err := p.Do(req)
	if err != nil {
		return answer{}, err
	}
	body, err := io.ReadAll(resp.Body)
	must(p, resp.Body.Close())
	return answer{resp, string(body)}, err
}

func (p program) get(url string, headers ...string) answer {
	p.Helper()
	got, err := p.try(p.request(http.MethodGet, url, nil, headers...))
	must(p, err)
	return got
}

func (p program) fails(url string, headers ...string) {
	p.Helper()
	if got, err := p.try(p.request(http.MethodGet, url, nil, headers...)); err == nil {
		p.Errorf("%s was answered with %s", url, got.Status)
	}
}

func (a answer) want(t *testing.T, status int, part string) {
	t.Helper()
	if a.StatusCode != status || !strings.Contains(a.body, part) {
		t.Errorf("got %d %.300q, want %d with %q", a.StatusCode, a.body, status, part)
	}
}

func (a answer) issuer() []byte { return a.TLS.VerifiedChains[0][1].Raw }

// wantLast checks the last request that the server got.
func (w *webWorld) wantLast(t *testing.T, parts ...string) {
	t.Helper()
	all := append([]string{"no request"}, w.requests.all()...)
	for _, part := range parts {
		if last := all[len(all)-1]; !strings.Contains(last, part) {
			t.Errorf("want %q in:\n%s", part, last)
		}
	}
}

func (w *webWorld) wantValueUnsent(t *testing.T) {
	t.Helper()
	if all := fmt.Sprint(w.requests.all(), w.refusals.all()); strings.Contains(all, value) {
		t.Errorf("the value is in:\n%s", all)
	}
}

func forEachHTTP(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}
