package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/danielgtaylor/huma/v2"
)

// directTransport is the default of [Config.Runners]. It limits no answer's
// time, since a command may run for hours.
func directTransport() http.RoundTripper {
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		DisableCompression:  true,
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     30 * time.Second,
	}
}

// relay registers an operation that the runner of the sandbox {id} serves.
// In describes its parameters, which are checked before the sandbox is woken.
func relay[In any](s *server, op huma.Operation) {
	route(s, op, func(ctx context.Context, c caller, _ *In) (*huma.StreamResponse, error) {
		return raw(func(w http.ResponseWriter, r *http.Request) {
			runner, err := locate(ctx, c, r.PathValue("id"))
			if err != nil {
				s.explain(ctx, err).write(w)
				return
			}
			s.proxy(w, r, runner)
		}), nil
	})
}

func locate(ctx context.Context, c caller, id string) (*url.URL, error) {
	address, err := c.service.Locate(ctx, id)
	if err != nil {
		return nil, err
	}
	runner, err := url.Parse(address)
	if err != nil {
		return nil, fmt.Errorf("locate sandbox %s: %w", id, err)
	}
	return runner, nil
}

// proxy passes a request on, with its token, and holds back nothing in either direction.
func (s *server) proxy(w http.ResponseWriter, r *http.Request, runner *url.URL) {
	proxy := httputil.ReverseProxy{
		Transport:     s.Runners,
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(runner)
			r.Out.Header.Del("Origin") // it was checked against this server's name, and is foreign to the runner's
			r.Out.Header.Del("Expect") // relaying a 100 Continue would clear the answer's headers
		},
		ModifyResponse: func(resp *http.Response) error {
			for name := range inertHeaders {
				resp.Header.Del(name) // this server has set its own
			}
			resp.Header.Set("X-Accel-Buffering", "no")
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) { s.explainRelay(r, err).write(w) },
	}
	proxy.ServeHTTP(w, r)
}

// explainRelay keeps 503 for requests that never left, which alone are safe to repeat.
func (s *server) explainRelay(r *http.Request, err error) *problem {
	ctx, id := r.Context(), r.PathValue("id")
	if ctx.Err() != nil { // or the caller has gone, and hears nothing
		return problemf(http.StatusBadGateway, "the server stopped before sandbox %q answered; the request may have taken effect", id)
	}
	s.Log.WarnContext(ctx, "runner did not answer", "sandbox", id, "error", err)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return problemf(http.StatusServiceUnavailable,
			"the server cannot reach the runner of sandbox %q; if that lasts, check the runner's --listen and --advertise", id)
	}
	return problemf(http.StatusBadGateway, "the connection to the runner of sandbox %q broke; the request may have taken effect", id)
}
