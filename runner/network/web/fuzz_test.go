package web

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/rekindle-vm/rekindle/schemas"
)

const value = "sk-live/0123456789+abcdefghij"

var (
	secrets = Secrets{{
		Name: "KEY", Placeholder: "placeholder", Value: value,
		Hosts: []schemas.NetRule{{Domain: "api.example", Port: 443}}, Headers: []string{"Authorization"},
	}}
	requests = []string{
		"GET / HTTP/1.1\r\nHost: api.example\r\nAuthorization: Bearer placeholder\r\nRange: bytes=3-9\r\n\r\n",
		"POST https://other.example/ HTTP/1.1\r\nHost: api.example\r\nAuthorization: placeholder\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
		"GET /\x1b[2J HTTP/1.1\r\nHost: API.example.:443\r\nAuthorization: Basic dTpwbGFjZWhvbGRlcg==\r\nOther: placeholder\r\n\r\n",
		"CONNECT api.example:443 HTTP/1.1\r\nHost: api.example\r\nAuthorization: placeholder\r\n\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "SSH-2.0\n",
	}
)

type recordingConn struct {
	muteConn
	written bytes.Buffer
}

func (c *recordingConn) Write(p []byte) (int, error) { return c.written.Write(p) }

// FuzzSniff checks that a name is safe to show, that it does not depend on how the bytes arrive, and that none is lost.
func FuzzSniff(f *testing.F) {
	hello := &recordingConn{muteConn: muteConn{Reader: strings.NewReader("")}}
	_ = tls.Client(hello, &tls.Config{ServerName: "API.example", NextProtos: []string{"h2"}}).Handshake()
	if got, _ := Sniff(bytes.NewReader(hello.written.Bytes())); got != (Opening{TLS, "api.example", true}) {
		f.Errorf("a greeting is read as %+v", got)
	}
	for _, seed := range append(requests, hello.written.String(), hello.written.String()[:100]) {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		opening, again := Sniff(bytes.NewReader(sent))
		if got, err := io.ReadAll(again); err != nil || !bytes.Equal(got, sent) || opening.Name != "" && !ValidName(opening.Name) {
			t.Errorf("got %+v, and then %q, %v", opening, got, err)
		}
		if slow, _ := Sniff(iotest.OneByteReader(bytes.NewReader(sent))); slow != opening && slow.Protocol != Other {
			t.Errorf("got %+v at once, and %+v a byte at a time", opening, slow)
		}
	})
}

// echoRoute answers each request with its own headers, and checks where the value went.
type echoRoute struct{ *testing.T }

func (r echoRoute) Transport(context.Context, *url.URL, bool) (http.RoundTripper, error) {
	return r, nil
}
func (echoRoute) Admit() (func(), error)           { return func() {}, nil }
func (echoRoute) Secrets() Secrets                 { return secrets }
func (echoRoute) Used(string, string)              {}
func (r echoRoute) Refused(what string, why error) { r.Warn(what + why.Error()) }

func (r echoRoute) Warn(sentence string) {
	if strings.ContainsFunc(sentence, func(r rune) bool { return r < ' ' || r > '~' }) {
		r.Errorf("%q is not plain text", sentence)
	}
}

func (r echoRoute) RoundTrip(req *http.Request) (*http.Response, error) {
	for name, values := range req.Header {
		text, _ := unwrap(values[0])
		if strings.Contains(text, value) && (name != "Authorization" || req.URL.Scheme != "https" || req.URL.Host != "api.example:443" || hostName(req.Host) != "api.example") {
			r.Errorf("the value went to %s, as %s, in %s", req.URL, req.Host, name)
		}
	}
	var echo bytes.Buffer
	err := req.Header.Write(&echo)
	return &http.Response{StatusCode: http.StatusOK, Header: req.Header.Clone(), Body: io.NopCloser(&echo), ContentLength: -1, Request: req}, err
}

// FuzzRelay sends anything at all inside TLS. The value must go only where it is bound, and never come back.
func FuzzRelay(f *testing.F) {
	authority, err := NewAuthority()
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range requests {
		f.Add([]byte(seed), false)
		f.Add([]byte(seed), true)
	}
	f.Fuzz(func(t *testing.T, sent []byte, http2 bool) {
		if bytes.Contains(sent, []byte(value)) {
			return
		}
		near, far := net.Pipe()
		served := make(chan struct{})
		go func() {
			defer close(served)
			(&Relay{Route: echoRoute{t}, Port: 443, Name: "api.example", Authority: authority}).Serve(t.Context(), far)
		}()
		guest := tls.Client(near, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{map[bool]string{false: "http/1.1", true: "h2"}[http2]}})
		go func() {
			_, _ = guest.Write(sent)
			_ = guest.CloseWrite()
		}()
		got, _ := io.ReadAll(guest)
		_ = near.Close()
		if <-served; bytes.Contains(got, []byte(value)) {
			t.Errorf("the guest got %q", got)
		}
	})
}

// FuzzMask checks that a stream is masked as if it had come at once, wherever it is cut.
func FuzzMask(f *testing.F) {
	for i, form := range formsOf(value) {
		f.Add([]byte("a\n"+form[:5]), []byte(form+" "+form[:i%len(form)]), uint8(i))
	}
	m := newMask(secrets)
	f.Fuzz(func(t *testing.T, before, after []byte, size uint8) {
		text := slices.Concat(before, []byte(value), after)
		var pieces []io.Reader
		for piece := range slices.Chunk(slices.Clone(text), int(size)+1) {
			pieces = append(pieces, bytes.NewReader(piece))
		}
		got, err := io.ReadAll(m.reader(io.MultiReader(pieces...)))
		if m.apply(text); err != nil || !bytes.Equal(got, text) || bytes.Contains(got, []byte(value)) {
			t.Errorf("got %q, %v; want %q", got, err, text)
		}
	})
}

// FuzzFrames checks that whatever is passed on of a WebSocket is well formed, and masked.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x01\x07" + value[:7] + "\x89\x01p\x80\x16" + value[7:]))
	f.Add([]byte("\x82\x7e\x00\x1d" + value + "\xc1\x01x"))
	f.Add([]byte("\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff" + value))
	m := newMask(secrets)
	f.Fuzz(func(t *testing.T, frames []byte) {
		passed, _ := io.ReadAll(m.frames(bytes.NewReader(frames)))
		var message []byte
		for r := (&frameReader{source: bufio.NewReader(bytes.NewReader(passed)), mask: newMask(nil)}); ; {
			first, size, err := r.readHeader()
			if errors.Is(err, io.EOF) {
				return
			} else if err != nil || size > uint64(len(passed)) {
				t.Fatalf("passed on %q: %v", passed, err)
			}
			payload, err := r.readPayload(nil, size)
			if first&controlBit == 0 {
				payload = append(message, payload...)
				if message = payload; first&finalBit != 0 {
					message = nil
				}
			}
			if err != nil || bytes.Contains(payload, []byte(value)) {
				t.Fatalf("passed on %q: %v", passed, err)
			}
		}
	})
}

func TestBase64IsMaskedAtAnyOffset(t *testing.T) {
	for _, user := range []string{"u:", "us:", "use:"} {
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
			if got := newMask(secrets).text(encoding.EncodeToString([]byte(user + value + "!"))); strings.Count(got, "*") < len(value)*8/6-1 {
				t.Errorf("after %q: got %q", user, got)
			}
		}
	}
}

// If how much is held back depended on how much of a guess is right, delays would give a value away.
func TestHoldingBackTellsNothing(t *testing.T) {
	m := newMask(secrets)
	for right := telltale; right < len(value)-1; right++ {
		if good, bad := m.undecided([]byte(value[:right+1])), m.undecided([]byte(value[:right]+"?")); good != bad {
			t.Errorf("after %d letters, %d are held back of a right guess, and %d of a wrong one", right, good, bad)
		}
	}
}
