package research

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// host stands for Rekindle around a task, and serves its pages too.
type host struct {
	cfg  Config
	site *httptest.Server

	mu     sync.Mutex
	calls  []string // to the site and the task API, in order
	refuse string   // a call that fails
}

func newHost(t *testing.T) *host {
	t.Helper()
	h := &host{cfg: Config{RunDir: t.TempDir(), Workspace: t.TempDir(), Attempt: 1, Log: io.Discard}}
	h.site = httptest.NewServer(h)
	t.Cleanup(h.site.Close)
	listener, err := net.Listen("unix", filepath.Join(h.cfg.RunDir, "api.sock"))
	check(t, err)
	api := &httptest.Server{Listener: listener, Config: &http.Server{Handler: h}}
	api.Start()
	t.Cleanup(api.Close)
	return h
}

func (h *host) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	call := strings.TrimSpace(r.URL.Path + " " + string(body))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, call)
	switch {
	case call == h.refuse:
		http.Error(w, "the store is full", http.StatusServiceUnavailable)
	case r.URL.Path == "/missing":
		http.NotFound(w, r)
	case r.URL.Path == "/checkpoint":
		err = cmp.Or(err, os.WriteFile(filepath.Join(h.cfg.RunDir, "state"), body, 0o644))
	default:
		_, err = fmt.Fprintf(w, "<title>[%s](x)</title><p>Apples &amp; pears", r.URL.Path)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (h *host) takeCalls() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	calls := h.calls
	h.calls, h.refuse = nil, ""
	return calls
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRunResumesAfterItsLastCheckpoint(t *testing.T) {
	h := newHost(t)
	url := h.site.URL
	check(t, writeJSON(filepath.Join(h.cfg.RunDir, "input.json"), Input{URLs: []string{url + "/a", url + "/a", url + "/b"}, HoldPages: true, Checkpoint: true}))
	h.refuse = `/checkpoint {"done":2}`
	if err := Run(t.Context(), h.cfg); !strings.Contains(fmt.Sprint(err), "the store is full") {
		t.Fatalf("a refused checkpoint gave %v", err)
	}
	h.takeCalls()

	h.cfg.Attempt = 2
	check(t, Run(t.Context(), h.cfg))
	want := []string{
		"/b", `/checkpoint {"done":2}`, `/progress {"done":2,"total":2,"message":"[/b](x)"}`,
		`/result {"pages":2,"failed":0,"words":4,"key_terms":["apples","pears"]}`,
	}
	if got := h.takeCalls(); !slices.Equal(got, want) {
		t.Errorf("the second attempt made the calls\n%q, want\n%q", got, want)
	}
	var report Report
	check(t, readJSON(filepath.Join(h.cfg.Workspace, JSONReport), &report))
	if len(report.Pages) != 2 || report.Pages[0].Attempt != 1 || report.Pages[1].Attempt != 2 {
		t.Errorf("the report has %+v", report.Pages)
	}
	for name, want := range map[string]string{"pages/0001.txt": "Apples & pears\n", MarkdownReport: `## 2. \[/b\](x)`} {
		if got, err := os.ReadFile(filepath.Join(h.cfg.Workspace, name)); !strings.Contains(string(got), want) {
			t.Errorf("%s is %q, %v; want %q in it", name, got, err, want)
		}
	}
}

func TestRunRecordsPagesThatItCannotRead(t *testing.T) {
	h := newHost(t)
	cutOff := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "10")
	}))
	defer cutOff.Close()
	h.cfg.URLs = []string{h.site.URL + "/missing", cutOff.URL, "http://bad url", h.site.URL + "/fine"}
	check(t, Run(t.Context(), h.cfg))

	var report Report
	check(t, readJSON(filepath.Join(h.cfg.Workspace, JSONReport), &report))
	if report.Summary.Pages != 1 || report.Summary.Failed != 3 {
		t.Fatalf("the summary is %+v", report.Summary)
	}
	for i, want := range []string{"404 Not Found", "unexpected EOF", "invalid character"} {
		if got := report.Pages[i].Error; !strings.Contains(got, want) {
			t.Errorf("page %d failed with %q, want %q", i+1, got, want)
		}
	}
}

func TestRunOutlastsAResetAndABusySiteWithNoCheckpoint(t *testing.T) {
	h := newHost(t)
	var asked atomic.Int32
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch asked.Add(1) {
		case 1:
			conn, _, err := http.NewResponseController(w).Hijack()
			if err != nil || errors.Join(conn.(*net.TCPConn).SetLinger(0), conn.Close()) != nil {
				t.Error("cannot reset the connection")
			}
		case 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			h.ServeHTTP(w, r)
		}
	}))
	defer site.Close()
	check(t, writeJSON(filepath.Join(h.cfg.RunDir, "input.json"), Input{URLs: []string{site.URL + "/a"}, WaitWhileBusy: true}))
	check(t, Run(t.Context(), h.cfg))
	if calls := strings.Join(h.takeCalls(), "\n"); strings.Contains(calls, "/checkpoint") || !strings.Contains(calls, `"pages":1,"failed":0`) {
		t.Errorf("it made the calls\n%s", calls)
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	for input, want := range map[string]string{"": "no URLs", `{"urls":[" "]}`: "no URLs", `{"url":"a"}`: `unknown field "url"`} {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "input.json"), []byte(input), 0o644))
		if _, err := loadInput(dir, nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("input %q gave %v, want %q", input, err, want)
		}
	}
}
