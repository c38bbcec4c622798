package api_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

// peer is a caller of one server, with the headers it always sends.
type peer struct {
	url    string
	header []string // names and values by turns
}

func (p peer) with(header ...string) peer {
	return peer{p.url, append(header, p.header...)}
}

type response struct {
	t      *testing.T
	what   string
	status int
	header http.Header
	body   string
}

// open sends "METHOD /path", and leaves the answer's body open until the test ends.
func (p peer) open(t *testing.T, route, body string) (response, io.Reader) {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, p.url+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded") // as curl does
	for i := 0; i < len(p.header); i += 2 {
		req.Header.Set(p.header[i], p.header[i+1])
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	resp, err := http.DefaultTransport.RoundTrip(req) // follows no redirect
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = resp.Body.Close() })
	return response{t: t, what: route, status: resp.StatusCode, header: resp.Header}, resp.Body
}

func (p peer) do(t *testing.T, route, body string) response {
	t.Helper()
	r, content := p.open(t, route, body)
	data, err := io.ReadAll(content)
	if err != nil {
		t.Fatalf("%s: %v", route, err)
	}
	r.body = string(data)
	return r
}

// want checks the status, and that the body holds each of the parts.
func (r response) want(status int, parts ...string) response {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("%s: status %d, want %d: %.500s", r.what, r.status, status, r.body)
	}
	for _, part := range parts {
		if !strings.Contains(r.body, part) {
			r.t.Errorf("%s: no %q in %.500s", r.what, part, r.body)
		}
	}
	return r
}

func (r response) wantBody(status int, body string) response {
	r.t.Helper()
	if r.want(status).body != body {
		r.t.Errorf("%s: body %.200q, want %.200q", r.what, r.body, body)
	}
	return r
}

func (r response) wantHeader(name, part string) response {
	r.t.Helper()
	if got := r.header.Get(name); !strings.Contains(got, part) {
		r.t.Errorf("%s: %s is %q, want %q in it", r.what, name, got, part)
	}
	return r
}

func (r response) wantProblem(status int, detail string) response {
	r.t.Helper()
	p := decode[struct {
		Title, Detail string
		Status        int
	}](r.want(status).wantHeader("Content-Type", "application/problem+json"))
	if p.Status != status || p.Title != http.StatusText(status) || !strings.Contains(p.Detail, detail) {
		r.t.Errorf("%s: problem %+v, want status %d and %q", r.what, p, status, detail)
	}
	return r
}

func decode[T any](r response) (v T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.body), &v); err != nil {
		r.t.Fatalf("%s: %v in %.500s", r.what, err, r.body)
	}
	return v
}
