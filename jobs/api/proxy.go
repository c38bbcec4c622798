package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/internal/silence"
)

const (
	// dialTimeout allows for one lost packet, and still answers a caller within two seconds.
	dialTimeout = 1500 * time.Millisecond
	// maxDeliveries bounds how often one call follows a sandbox that has just left its runner.
	maxDeliveries = 3
)

// RunnerTransport dials runners directly, whatever proxy the environment names.
// It limits no answer's time, since a command may run for hours, unless the runner falls
// silent. It asks config before each connection, and trusts the system's roots if there is none.
func RunnerTransport(config func() *tls.Config) http.RoundTripper {
	dialer := &net.Dialer{Timeout: dialTimeout}
	return &silence.Transport{Health: healthPath, Next: &http.Transport{
		DialContext: dialer.DialContext,
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			secure := &tls.Dialer{NetDialer: dialer}
			if config != nil {
				secure.Config = config()
			}
			return secure.DialContext(ctx, network, address)
		},
		ExpectContinueTimeout: 10 * time.Second,
		DisableCompression:    true,
		MaxIdleConnsPerHost:   64,
		IdleConnTimeout:       time.Minute,
	}}
}

// proxy passes a request on, with its token, and holds back nothing in either direction.
func (s *server) proxy(w http.ResponseWriter, r *http.Request, c caller, id string) {
	d := &delivery{server: s, ctx: r.Context(), id: id, locate: func() (string, error) { return c.service.Locate(r.Context(), id) }}
	if IsPeek(r) {
		d.locate = peekOnce(r.Context(), c, id)
	}
	proxy := httputil.ReverseProxy{
		Transport:     d,
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.Header.Del("Origin") // it was checked against this server's name, and is foreign to the runner's
		},
		ModifyResponse: func(resp *http.Response) error {
			for name := range inertHeaders {
				resp.Header.Del(name) // this server has set its own
			}
			resp.Header.Set("X-Accel-Buffering", "no")
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { s.explain(d.ctx, err).Write(w) },
	}
	proxy.ServeHTTP(w, r)
}

// IsPeek reports whether a request is only a look, which is no use of the sandbox.
func IsPeek(r *http.Request) bool {
	peek, _ := strconv.ParseBool(r.URL.Query().Get("peek")) // its route refuses anything else, and other routes any value
	_, isVisit := VisitOf(r)
	return peek && !isVisit
}

// peekOnce locates a sandbox that runs. If its runner turns the request away, it has stopped since.
func peekOnce(ctx context.Context, c caller, id string) func() (string, error) {
	asked := false
	return func() (string, error) {
		if asked {
			return "", Problemf(http.StatusConflict, "sandbox %q is going to sleep", id)
		}
		asked = true
		return c.service.LocateAwake(ctx, id)
	}
}

// delivery takes one call to wherever its sandbox runs.
type delivery struct {
	*server
	// ctx replaces the proxy's, which would pass on a 100 Continue and so clear the answer's headers.
	ctx context.Context
	id  string
	// locate wakes the sandbox, and returns its runner's URL.
	locate func() (string, error)
	// visit says that the guest answers, and so may give a 503 of its own.
	visit bool
}

// RoundTrip wakes the sandbox if need be. If that falls asleep before the call
// arrives, its runner answers 503 without asking for the body, and the call starts over.
func (d *delivery) RoundTrip(r *http.Request) (*http.Response, error) {
	for try := 1; ; try++ {
		runner, err := d.runner()
		if err != nil {
			return nil, err
		}
		body := &lentBody{Reader: r.Body}
		resp, err := d.send(r, runner, body)
		if err != nil || !d.turnedAway(resp) || try == maxDeliveries || !body.takeBack() {
			return resp, err
		}
		_ = resp.Body.Close() // it was not read, and has nothing to lose
	}
}

func (d *delivery) turnedAway(resp *http.Response) bool {
	return resp.StatusCode == http.StatusServiceUnavailable && (!d.visit || resp.Header.Get(turnedAwayHeader) != "")
}

// TurnAway is a runner's answer to a request for a sandbox that is not open there. The server then looks for it again.
func TurnAway(w http.ResponseWriter, format string, args ...any) {
	w.Header().Set(turnedAwayHeader, "true")
	Problemf(http.StatusServiceUnavailable, format, args...).Write(w)
}

func (d *delivery) runner() (*url.URL, error) {
	address, err := d.locate()
	if err != nil {
		return nil, err
	}
	runner, err := url.Parse(address)
	if err != nil {
		return nil, fmt.Errorf("locate sandbox %s: %w", d.id, err)
	}
	return runner, nil
}

// send keeps 503 for requests that never left, which alone are safe to repeat.
func (d *delivery) send(r *http.Request, runner *url.URL, body io.ReadCloser) (*http.Response, error) {
	var connected atomic.Bool
	out := r.Clone(httptrace.WithClientTrace(d.ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}))
	(&httputil.ProxyRequest{In: r, Out: out}).SetURL(runner)
	if d.visit {
		out.Host = r.Host
	}
	if out.Header.Del("Expect"); r.Body != nil {
		out.Body = body
		out.Header.Set("Expect", "100-continue")
	}
	resp, err := d.Runners.RoundTrip(out)
	switch {
	case err == nil:
		return resp, nil
	case d.ctx.Err() != nil: // or the caller has gone, and hears nothing
		return nil, Problemf(http.StatusBadGateway, "the server stopped before sandbox %q answered; the request may have taken effect", d.id)
	}
	d.Log.WarnContext(d.ctx, "runner did not answer", "sandbox", d.id, "error", err)
	if errors.Is(err, silence.Err) {
		return nil, Problemf(http.StatusBadGateway, "the runner of sandbox %q has been silent for %s; the request may have taken effect", d.id, silence.Limit)
	} else if !connected.Load() {
		return nil, Problemf(http.StatusServiceUnavailable,
			"the server cannot reach the runner of sandbox %q; if that lasts, check the runner's --listen and --advertise", d.id)
	}
	return nil, Problemf(http.StatusBadGateway, "the connection to the runner of sandbox %q broke; the request may have taken effect", d.id)
}

// lentBody is a request's body, which its lender can have back as long as it is unread.
type lentBody struct {
	io.Reader
	// claim runs for whichever comes first, the first Read or takeBack.
	claim sync.Once
	taken bool
}

func (b *lentBody) Read(p []byte) (int, error) {
	if b.claim.Do(func() {}); b.taken {
		return 0, http.ErrBodyReadAfterClose
	}
	return b.Reader.Read(p)
}

// Close leaves the body open, for the proxy to close.
func (*lentBody) Close() error { return nil }

func (b *lentBody) takeBack() bool {
	b.claim.Do(func() { b.taken = true })
	return b.taken
}
