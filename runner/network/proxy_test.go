package network

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"golang.org/x/net/http/httpproxy"
)

// behindProxy has a company's proxy that wants a password, and records what it is asked for.
func (w *webWorld) behindProxy(t *testing.T, asked *log, trusted bool) func(*Config) {
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		asked.add(r.Method + " " + r.Host)
		if r.Header.Get("Proxy-Authorization") != strings.TrimPrefix(basic("password"), "Authorization: ") || strings.HasPrefix(r.Host, "example.org") {
			out.WriteHeader(http.StatusForbidden)
			return
		} else if r.Method != http.MethodConnect {
			w.plain.Config.Handler.ServeHTTP(out, r)
			return
		}
		far, err := new(world{server: w.secure.Listener.Addr().String()}).DialContext(t.Context(), "tcp", r.Host)
		must(t, err)
		near, _, err := http.NewResponseController(out).Hijack()
		must(t, err)
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(far, near)
			_ = far.Close()
		}()
		_, _ = io.Copy(near, far)
		_ = near.Close()
	}))
	t.Cleanup(server.Close)
	url := "http://user:password@" + server.Listener.Addr().String()
	return func(cfg *Config) {
		cfg.Proxy = NewProxy(httpproxy.Config{HTTPProxy: url, HTTPSProxy: url, NoProxy: ".wikipedia.org"}, trusted)
	}
}

func (w *webWorld) wantDirectDials(t *testing.T, want ...string) {
	t.Helper()
	var direct log
	for _, dial := range w.dials.all() {
		if !strings.HasPrefix(dial, "tcp 127.0.0.1:") {
			direct.add(dial)
		}
	}
	direct.want(t, want...)
}

func TestProxyCarriesWebTraffic(t *testing.T) {
	var asked log
	w := newWebWorld(t, nil).bind(t, "api.example")
	p := w.start(t, "public", w.behindProxy(t, &asked, false)).program(t, true)
	p.get(api, bearer)
	w.wantLast(t, "Bearer "+value)
	if got := p.get("https://neighbour.example/"); !bytes.Equal(got.issuer(), w.public.Certificate) {
		t.Error("its TLS was ended by the runner")
	}
	p.get("http://neighbour.example/").want(t, http.StatusOK, "")
	p.get("https://en.wikipedia.org/")
	p.get("http://en.wikipedia.org/")
	asked.want(t, "CONNECT api.example:443", "CONNECT neighbour.example:443", "GET neighbour.example")
	w.wantDirectDials(t, "tcp 185.15.59.224:443", "tcp 185.15.59.224:80")

	p.fails("https://example.org/")
	w.refusals.await(t, "Refused TLS to example.org:443: the runner's proxy answered 403 Forbidden.")
}

func TestPolicyComesBeforeTheProxy(t *testing.T) {
	for _, allow := range []string{"public", "api.example"} {
		var asked log
		w := newWebWorld(t, nil)
		w.start(t, allow, w.behindProxy(t, &asked, false))
		for _, host := range []string{"db.corp.example", "mixed.example", "local.example", "unknown.example"} {
			w.program(t, false).goesTo(w, "api.example:443").fails("https://" + host + "/")
			w.program(t, false).get("http://api.example/", "Host: "+host).want(t, http.StatusForbidden, "Rekindle refused")
		}
		w.program(t, false).get("http://api.example/", "Host: 10.1.2.3").want(t, http.StatusForbidden, "private")
		asked.want(t)
		w.wantDirectDials(t)
	}
}

func TestTrustedProxyLooksNamesUp(t *testing.T) {
	var asked log
	w := newWebWorld(t, nil).bind(t, "api.outside.example")
	p := w.start(t, "*.outside.example", w.behindProxy(t, &asked, true)).program(t, false)
	p.get("https://api.outside.example/", bearer)
	w.wantLast(t, "Bearer "+value)
	p.get("https://www.outside.example/")
	p.fails("https://www.outside.example:22/")
	for _, url := range []string{"https://unlisted.example/", "https://db.corp.example/", "https://" + site + "/"} {
		w.program(t, false).goesTo(w, ProxyAlias.String()+":443").fails(url)
	}
	asked.want(t, "CONNECT api.outside.example:443", "CONNECT www.outside.example:443")
	w.wantDirectDials(t)
}
