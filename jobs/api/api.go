// Package api serves a [jobs.Service] over HTTP.
//
// It decides who is calling, translates requests into calls of the service and
// the service's errors into RFC 9457 problems, and describes itself at
// /openapi.json. It keeps no state, so any server can answer any request.
package api

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"reflect"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api/internal/dashboard"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
)

// Config adjusts the handler. The zero value suits a loopback listener.
type Config struct {
	// Tokens says who may call. With none, every caller is an administrator,
	// and requests that a web page could have caused are refused.
	Tokens *Tokens
	// Ready is a further check for /readyz.
	Ready func(context.Context) error
	// Log receives the causes of internal errors, which callers are not told.
	Log *slog.Logger
	// Runners carries requests to the runners that host sandboxes. The default is
	// a [RunnerTransport].
	Runners http.RoundTripper
	// MaxFollowers bounds the streams of events and output. Zero suits it to the process's limit on files.
	MaxFollowers int
	// Domain gives each port of each sandbox a host name below it. Empty gives none.
	Domain string
}

type server struct {
	Config
	everyone  *jobs.Service // handlers go through [caller.service] instead
	api       huma.API
	followers followers
}

// Server is the handler of the whole API, and of the URLs of sandboxes' ports.
type Server struct {
	*server
	routes http.Handler
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if label, port, isPort := s.PortOf(r); isPort {
		s.servePort(w, r, label, port)
	} else {
		s.routes.ServeHTTP(w, r)
	}
}

// New returns a server. Streams end when their request's context does,
// so cancel the HTTP server's base context before shutting it down.
func New(svc *jobs.Service, cfg Config) *Server {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	if cfg.Runners == nil {
		cfg.Runners = RunnerTransport(nil)
	}
	cfg.MaxFollowers = cmp.Or(cfg.MaxFollowers, followerLimit())
	routes := newRouter()
	s := &server{Config: cfg, everyone: svc, api: humago.New(routes, humaConfig(cfg.Tokens != nil))}
	s.followers.byOwner = map[string]int64{}
	s.addSubmitRoutes()
	s.addTaskRoutes()
	s.addStreamRoutes()
	s.addHistoryRoutes()
	s.addFileRoutes()
	s.addSandboxRoutes()
	s.addProcessRoutes()
	s.addSandboxFileRoutes()
	s.addPortRoutes()
	s.addImageRoutes()
	s.addSecretRoutes()
	s.addScheduleRoutes()
	s.addWebhookRoutes()
	s.addTrafficRoutes()
	s.addOperatorRoutes()
	routes.Handle("GET /openapi.json", serveDescription(s.api.OpenAPI()))
	for path, file := range dashboard.Files() {
		routes.Handle("GET "+exactly(path), file)
	}
	return &Server{s, Guard(cfg.Tokens, telemetry.Continued(routes))}
}

// route registers an operation whose handler acts for the caller and returns
// the service's errors as they are. It refuses an owner who names another.
func route[In, Out any](s *server, op huma.Operation, handle func(context.Context, caller, *In) (*Out, error)) {
	register(s, op, func(ctx context.Context, in *In) (*Out, error) {
		var out *Out
		c := s.callerOf(ctx)
		err := c.mayName(ownerIn(in))
		if err == nil {
			out, err = handle(ctx, c, in)
		}
		if err != nil {
			return nil, s.explain(ctx, err).withHeaders()
		}
		return out, nil
	})
}

// ownerIn returns the parameter owner, of an input that has one.
func ownerIn(input any) string {
	if field := reflect.ValueOf(input).Elem().FieldByName("Owner"); field.IsValid() {
		return field.String()
	}
	return ""
}

// register is [huma.Register] with what holds for every operation.
func register[In, Out any](s *server, op huma.Operation, handle func(context.Context, *In) (*Out, error)) {
	op.RejectUnknownQueryParameters = true // a mistyped filter must not select everything
	op.Responses = s.withProblems(op.Responses)
	// huma would read and parse a body that it knew of, so it is only described, afterwards.
	body := op.RequestBody
	op.RequestBody = nil
	huma.Register(s.api, op, handle)
	if item := s.api.OpenAPI().Paths[op.Path]; body != nil {
		described := map[string]*huma.Operation{http.MethodPost: item.Post, http.MethodPut: item.Put, http.MethodPatch: item.Patch}
		described[op.Method].RequestBody = body
	}
}

// reply is a JSON answer.
type reply[T any] struct{ Body T }

func answer[T any](body T, err error) (*reply[T], error) {
	return &reply[T]{Body: body}, err
}

// raw is an answer that its handler writes itself.
func raw(serve http.HandlerFunc) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		r, w := humago.Unwrap(ctx)
		serve(w, r)
	}}
}

// inertHeaders keep browsers from running, embedding or caching an answer.
var inertHeaders = map[string]string{
	"X-Content-Type-Options":       "nosniff",
	"Content-Security-Policy":      "default-src 'none'; frame-ancestors 'none'; sandbox",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Cache-Control":                "no-store",
}

// MakeInert sets those. Nearly every answer carries text that a guest chose.
func MakeInert(header http.Header) {
	for name, value := range inertHeaders {
		header.Set(name, value)
	}
}
