package network

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"

	"github.com/rekindle-vm/rekindle/runner/network/web"
)

const (
	api    = "https://api.example/"
	bearer = "Authorization: Bearer " + placeholder
)

var stars = strings.Repeat("*", len(value))

func basic(password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("user:"+password))
}

func TestValueGoesOnlyInTheNamedHeaders(t *testing.T) {
	forEachHTTP(t, func(t *testing.T, http2 bool) {
		w := newWebWorld(t, nil).bind(t, "api.example").start(t, "public")
		p := w.program(t, http2)
		if got := p.get(api, bearer, "X-Api-Key: "+placeholder); (got.ProtoMajor == 2) != http2 {
			t.Errorf("the guest spoke %s", got.Proto)
		}
		w.wantLast(t, "Authorization: Bearer "+value+"\r", "X-Api-Key: "+value+"\r", map[bool]string{false: "HTTP/1.1", true: "HTTP/2"}[http2])
		p.get(api, basic(placeholder))
		w.wantLast(t, basic(value))
		w.refusals.want(t)

		p.get(api, "User-Agent: "+placeholder)
		w.wantLast(t, "User-Agent: "+placeholder)
		w.refusals.await(t, "the placeholder of secret KEY, and not its value, in the header User-Agent")
		p.get(api + "a%2Fb?key=" + placeholder + ";x")
		w.wantLast(t, "GET /a%2Fb?key="+placeholder+";x ")
		w.refusals.await(t, "in the URL")
		w.dials.want(t, "tcp "+site+":443")
	})
}

// Agents send their transcripts, with the placeholder in them.
func TestBodiesAreLeftAlone(t *testing.T) {
	forEachHTTP(t, func(t *testing.T, http2 bool) {
		transcript := strings.Repeat("env says "+placeholder+"\n", 20_000)
		w := newWebWorld(t, func(out http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			_, _ = fmt.Fprint(out, r.ContentLength, string(body) == transcript, err)
		}).bind(t, "api.example").start(t, "public")
		p := w.program(t, http2)
		for length, body := range map[int]io.Reader{len(transcript): strings.NewReader(transcript), -1: bufio.NewReader(strings.NewReader(transcript))} {
			got, err := p.try(p.request(http.MethodPost, api, body, bearer, "Expect: 100-continue"))
			must(t, err)
			got.want(t, http.StatusOK, fmt.Sprint(length, true, nil))
		}
		w.refusals.want(t)
	})
}

// echoes sends the request's key back, in the way that the path names.
func echoes(out http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("X-Api-Key")
	text := "<" + key + ">"
	compress := func(coding string, w io.WriteCloser) {
		out.Header().Set("Content-Encoding", coding)
		_, _ = io.WriteString(w, text)
		_ = w.Close()
	}
	switch r.URL.Path {
	case "/gzip":
		compress("gzip", gzip.NewWriter(out))
	case "/deflate":
		compress("deflate", zlib.NewWriter(out))
	case "/zstd":
		w, _ := zstd.NewWriter(out)
		compress("zstd", w)
	case "/br":
		compress("br", gzip.NewWriter(out))
	case "/split", "/cut":
		for i := range text {
			if _, _ = io.WriteString(out, text[i:i+1]); r.URL.Path == "/cut" && i == len(text)-3 {
				panic(http.ErrAbortHandler)
			}
			out.(http.Flusher).Flush()
		}
	case "/headers":
		out.Header().Set("Link", key)
		out.WriteHeader(http.StatusEarlyHints)
		out.Header().Set("Trailer", "Announced")
		out.WriteHeader(http.StatusOK)
		out.Header().Set("Announced", text)
		out.Header().Set(http.TrailerPrefix+"Unannounced", text)
	case "/encoded":
		_, _ = fmt.Fprint(out, url.QueryEscape(key), " ", strings.ReplaceAll(key, "/", `\/`), " ", r.Header.Get("Authorization"))
	default:
		http.ServeContent(out, r, "", time.Time{}, strings.NewReader(text))
	}
}

func TestEchoesAreMasked(t *testing.T) {
	forEachHTTP(t, func(t *testing.T, http2 bool) {
		w := newWebWorld(t, echoes).bind(t, "api.example").start(t, "public")
		p, key, masked := w.program(t, http2), "X-Api-Key: "+placeholder, "<"+stars+">"
		for _, way := range []string{"plain", "gzip", "deflate", "zstd", "split"} {
			if got := p.get(api+way, key, "Accept-Encoding: gzip, br"); got.body != masked || got.Header.Get("Content-Encoding") != "" {
				t.Errorf("%s: got %q, with %v", way, got.body, got.Header)
			}
			w.wantLast(t, value, "Accept-Encoding: identity\r")
		}
		if got := p.get(api+"headers", key); got.Header.Get("Link") != stars || got.Trailer.Get("Announced") != masked || got.Trailer.Get("Unannounced") != masked {
			t.Errorf("got the headers %v and the trailers %v", got.Header, got.Trailer)
		}
		hints := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			return fmt.Errorf("got an early answer with %v", header)
		}})
		_, err := p.try(p.request(http.MethodGet, api+"headers", nil, key).WithContext(hints))
		must(t, err)
		if got := p.get(api+"encoded", key, basic(placeholder)).body; len(strings.ReplaceAll(got, "*", "")) > len("  Basic dXNlcjp==x") {
			t.Errorf("got %q", got)
		}

		var pieces string
		for i := range len(masked) {
			pieces += p.get(api, key, fmt.Sprintf("Range: bytes=%d-%[1]d", i)).body
		}
		if last := p.get(api, key, "Range: bytes=-5").body; pieces != masked || last != "****>" {
			t.Errorf("ranges gave %q, and %q for the end", pieces, last)
		}
		p.get(api, key, "Range: bytes=1-9,10-19").want(t, http.StatusOK, masked)
		p.get(api, key, fmt.Sprintf("Range: bytes=%d-", len(masked))).want(t, http.StatusRequestedRangeNotSatisfiable, "")
		w.refusals.want(t)

		if got, err := p.try(p.request(http.MethodGet, api+"cut", nil, key)); err == nil || len(got.body) > 1 {
			t.Errorf("an answer that was cut off gave %q, %v", got.body, err)
		}
		p.get(api+"br", key).want(t, http.StatusBadGateway, "could not be masked")
		w.refusals.await(t, `Refused a request to api.example:443: its answer is encoded as "br"`)
	})
}

func TestPiecesAreNotHeldBack(t *testing.T) {
	forEachHTTP(t, func(t *testing.T, http2 bool) {
		pieces, next := []string{"data: " + value[:9] + "\n\n", `{"token":"hi"}`, "no end of line"}, make(chan string)
		w := newWebWorld(t, func(out http.ResponseWriter, _ *http.Request) {
			out.(http.Flusher).Flush()
			for piece := range next {
				_, _ = io.WriteString(out, piece)
				out.(http.Flusher).Flush()
			}
		}).bind(t, "api.example").start(t, "public")
		p := w.program(t, http2)
		resp, err := p.Do(p.request(http.MethodGet, api, nil, bearer))
		must(t, err)
		for _, piece := range pieces { // each is sent only once the one before has arrived
			next <- piece
			got := make([]byte, len(piece))
			if _, err := io.ReadFull(resp.Body, got); err != nil || string(got) != piece {
				t.Errorf("got %q, %v; want %q", got, err, piece)
			}
		}
		close(next)
		must(t, resp.Body.Close())
	})
}

// The relay may be done with a connection while the last of an answer has yet to be written.
func TestALargeAnswerArrivesWholeBeforeTheClose(t *testing.T) {
	large := strings.Repeat("0123456789", 400_000)
	w := newWebWorld(t, func(out http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(out, large)
	}).bind(t, "api.example").start(t, "public")
	p := w.program(t, false)
	for range 5 {
		if got := p.get(api, bearer, "Connection: close"); got.body != large {
			t.Fatalf("got %d bytes of %d, or the wrong ones", len(got.body), len(large))
		}
	}
}

func TestWebSocket(t *testing.T) {
	w := newWebWorld(t, func(out http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(out, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1})
		if err != nil {
			return
		}
		conn.SetReadLimit(-1)
		key := r.Header.Get("X-Api-Key")
		kind, got, _ := conn.Read(r.Context())
		fragments, _ := conn.Writer(r.Context(), kind)
		for _, fragment := range []string{string(got), key[:7], key[7:]} {
			_, _ = io.WriteString(fragments, fragment)
		}
		_ = fragments.Close()
		_ = conn.Close(websocket.StatusPolicyViolation, key)
	}).bind(t, "api.example").start(t, "public")
	conn, _, err := websocket.Dial(t.Context(), "wss://api.example/", &websocket.DialOptions{ //nolint:bodyclose // The connection is its body.
		HTTPClient: w.program(t, false).Client, HTTPHeader: http.Header{"X-Api-Key": {placeholder}}, CompressionMode: websocket.CompressionContextTakeover,
	})
	must(t, err)
	conn.SetReadLimit(-1)
	sent := strings.Repeat(placeholder, 10_000)
	must(t, conn.Write(t.Context(), websocket.MessageText, []byte(sent)))
	if _, got, err := conn.Read(t.Context()); err != nil || string(got) != sent+stars {
		t.Errorf("got %d bytes that end in %q, %v", len(got), got[max(len(got)-50, 0):], err)
	}
	_, _, err = conn.Read(t.Context())
	wantError(t, err, stars)
	w.wantLast(t, value)
}

func TestValueGoesNowhereElse(t *testing.T) {
	redirects := func(out http.ResponseWriter, r *http.Request) {
		http.Redirect(out, r, "https://neighbour.example/?"+r.Header.Get("X-Api-Key"), http.StatusFound)
	}
	for name, test := range map[string]func(*testing.T, *webWorld, program){
		"another host at that address": func(t *testing.T, w *webWorld, p program) {
			if got := p.get("https://neighbour.example/", bearer); !bytes.Equal(got.issuer(), w.public.Certificate) {
				t.Error("its TLS was ended by the runner")
			}
			w.wantLast(t, bearer)
		},
		"another Host behind its TLS name": func(t *testing.T, w *webWorld, p program) {
			for _, host := range []string{"neighbour.example", "api.example:8443"} {
				p.get(api, bearer, "Host: "+host).want(t, http.StatusMisdirectedRequest, "Host differs")
			}
			w.refusals.await(t, "its Host differs from its TLS name")
			w.requests.want(t)
		},
		"its Host behind another TLS name": func(t *testing.T, w *webWorld, p program) {
			p.get("https://neighbour.example/", bearer, "Host: api.example")
			w.wantLast(t, bearer)
		},
		"plain HTTP": func(t *testing.T, w *webWorld, p program) {
			for _, url := range []string{"http://api.example/", "http://api.example:443/"} {
				p.get(url, bearer).want(t, http.StatusForbidden, "only over HTTPS")
			}
			w.refusals.await(t, "secret KEY is sent only over HTTPS")
			w.requests.want(t)
		},
		"another port": func(t *testing.T, w *webWorld, p program) {
			p.get("https://api.example:8443/", bearer).want(t, http.StatusForbidden, "not bound to api.example:8443")
			w.requests.want(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachHTTP(t, func(t *testing.T, http2 bool) {
				w := newWebWorld(t, nil).bind(t, "api.example").start(t, "public")
				test(t, w, w.program(t, http2))
				w.wantValueUnsent(t)
			})
		})
	}
	t.Run("its TLS name at another address", func(t *testing.T) {
		w := newWebWorld(t, nil).bind(t, "api.example").start(t, "public")
		w.program(t, false).goesTo(w, "en.wikipedia.org:443").get(api, bearer)
		w.dials.want(t, "tcp 185.15.59.224:443", "tcp "+site+":443") // only the second carries the request
	})
	t.Run("a redirect", func(t *testing.T) {
		w := newWebWorld(t, redirects).bind(t, "api.example").start(t, "public")
		if to := w.program(t, false).get(api, "X-Api-Key: "+placeholder).Header.Get("Location"); to != "https://neighbour.example/?"+stars || len(w.requests.all()) != 1 {
			t.Errorf("the guest is sent to %q, after %d requests", to, len(w.requests.all()))
		}
	})
}

func TestFailedInterceptionSaysWhy(t *testing.T) {
	t.Run("the program pins its authorities", func(t *testing.T) {
		w := newWebWorld(t, nil).bind(t, "api.example").start(t, "public")
		p := w.program(t, false)
		p.transport.TLSClientConfig.RootCAs = trusting(w.public)
		p.fails(api, bearer)
		w.refusals.await(t, "Refused TLS to api.example:443: a secret is bound to that host")
		w.requests.want(t)
	})
	t.Run("the server is an impostor", func(t *testing.T) {
		w := newWebWorld(t, nil).bind(t, "api.example")
		w.start(t, "public", func(cfg *Config) { cfg.Roots = trusting(newAuthority(t)) })
		w.program(t, false).get(api, bearer).want(t, http.StatusBadGateway, "certificate")
		w.refusals.await(t, "the server's certificate")
		w.requests.want(t)
	})
	t.Run("the program gives no TLS name", func(t *testing.T) {
		w := newWebWorld(t, nil).bind(t, "api.example").start(t, "public")
		conn, err := w.dial(t, "api.example:443")
		must(t, err)
		must(t, tls.Client(conn, &tls.Config{InsecureSkipVerify: true}).HandshakeContext(t.Context()))
		w.refusals.await(t, "with no secret put in")
	})
	t.Run("the program tries HTTP/3", func(t *testing.T) {
		w := newWebWorld(t, nil).bind(t, "api.example").start(t, "public")
		w.program(t, false).get(api)
		_, err := w.guest.dialUDP(t, site+":443").Write([]byte("QUIC"))
		must(t, err)
		w.refusals.await(t, "HTTP/3")
	})
}

func TestAuthorityIsOfNoUseToAnotherGuest(t *testing.T) {
	w := newWebWorld(t, nil).bind(t, "api.example").start(t, "public")
	p := w.program(t, false)
	p.transport.TLSClientConfig.RootCAs = trusting(w.public, newAuthority(t))
	p.fails(api, bearer)
	if bytes.Contains(w.own.PEM(), []byte("PRIVATE")) {
		t.Error("the guest is given a key")
	}
}

func TestChangesReachAnOpenConnection(t *testing.T) {
	forEachHTTP(t, func(t *testing.T, http2 bool) {
		w := newWebWorld(t, func(out http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(out, value) }).bind(t, "api.example").start(t, "public")
		p := w.program(t, http2)
		p.get(api, bearer)
		secret := (*w.secrets.Load())[0]
		secret.Value, secret.FormerValues = "the-rotated-value", []string{value}
		w.secrets.Store(&web.Secrets{secret})
		p.get(api, bearer).want(t, http.StatusOK, stars)
		w.wantLast(t, "Bearer the-rotated-value")

		secret.Value, secret.Hosts, secret.FormerHosts = "", nil, secret.Hosts
		w.secrets.Store(&web.Secrets{secret})
		p.get(api, bearer).want(t, http.StatusForbidden, "secret KEY has been removed")
		w.dials.want(t, "tcp "+site+":443")
	})
}

func TestRelayedRequestsAreCapped(t *testing.T) {
	w := newWebWorld(t, func(out http.ResponseWriter, r *http.Request) {
		out.(http.Flusher).Flush()
		<-r.Context().Done()
	}).bind(t, "api.example").start(t, "public")
	p := w.program(t, true)
	var statuses []int
	for range maxRequests + 1 {
		resp, err := p.Do(p.request(http.MethodGet, api, nil))
		must(t, err)
		defer resp.Body.Close() //nolint:errcheck // It has not been read.
		statuses = append(statuses, resp.StatusCode)
	}
	if first := slices.Index(statuses, http.StatusTooManyRequests); first != maxRequests {
		t.Errorf("request %d was the first to be refused", first)
	}
	if got, err := p.try(p.request(http.MethodGet, api, nil, "Filler: "+strings.Repeat("x", 100<<10))); err == nil && got.StatusCode != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("100 KiB of headers got %s", got.Status)
	}
	must(t, w.stack.Close()) // which ends them all, or the server could not stop
}
