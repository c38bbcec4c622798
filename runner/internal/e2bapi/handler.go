// Package e2bapi is the runner's half of E2B's API. Their SDKs expect a daemon in the guest.
// This stands in for it, and translates each of its calls into those of a [vm.VM].
//
// The messages are plain structs, since the SDKs send Connect's JSON and never Protobuf's own encoding.
package e2bapi

import (
	"context"
	"encoding/json"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"

	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// These bound what one sandbox's callers can make the runner hold. Further calls of a procedure wait for their turn.
const (
	// maxMessage bounds a request, of which input for a process is the largest.
	maxMessage = 4 << 20
	maxCalls   = 8
	maxStreams = 64
)

// Config is what a handler serves.
type Config struct {
	VM   *vm.VM
	Mask secrets.Mask
	// Hooks are given to every command.
	Hooks vm.Hooks
	VCPUs int
}

// Handler serves one sandbox, to callers that a server has let in.
type Handler struct {
	Config
	followers followers
	samples   samples
	routes    func() http.Handler
}

// New returns a handler. It costs nothing until it is used.
func New(cfg Config) *Handler {
	h := &Handler{Config: cfg}
	h.routes = sync.OnceValue(func() http.Handler {
		r := router{http.NewServeMux(), h}
		h.addProcessRoutes(r)
		h.addFolderRoutes(r)
		r.handle("GET /files", h.download)
		r.handle("POST /files", h.upload)
		r.handle("GET /metrics", h.metrics)
		r.handle("GET /health", func(w http.ResponseWriter, _ *http.Request) error {
			w.WriteHeader(http.StatusNoContent)
			return nil
		})
		return r
	})
	return h
}

// call is what the headers of a request say.
type call struct {
	// user is empty for the sandbox's own.
	user      string
	keepAlive time.Duration
}

type callKey struct{}

func callOf(ctx context.Context) call { return ctx.Value(callKey{}).(call) }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := call{keepAlive: 50 * time.Second}
	c.user, _, _ = r.BasicAuth()
	if seconds, _ := strconv.ParseUint(r.Header.Get("Keepalive-Ping-Interval"), 10, 16); seconds > 0 {
		c.keepAlive = time.Duration(seconds) * time.Second
	}
	h.routes().ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callKey{}, c)))
}

type router struct {
	*http.ServeMux
	handler *Handler
}

// handle adds a route that is not Connect's. Its function returns an error only if it has written nothing.
func (r router) handle(pattern string, serve func(http.ResponseWriter, *http.Request) error) {
	r.limited(pattern, maxStreams, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if err := serve(w, req); err != nil {
			status := statusOf(err)
			writeJSON(w, status, map[string]any{"code": status, "message": r.handler.Mask.String(textOf(err))})
		}
	}))
}

// limited adds a route that serves so many requests at once, from their first byte to their answer's last.
func (r router) limited(pattern string, atOnce int64, handler http.Handler) {
	turns := semaphore.NewWeighted(atOnce)
	r.HandleFunc(pattern, func(w http.ResponseWriter, req *http.Request) {
		if turns.Acquire(req.Context(), 1) != nil {
			panic(http.ErrAbortHandler) // the caller or the sandbox has gone
		}
		defer turns.Release(1)
		handler.ServeHTTP(w, req)
	})
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // the caller has left
}

type jsonCodec string

func (c jsonCodec) Name() string                     { return string(c) }
func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

var rpcOptions = connect.WithHandlerOptions(
	connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
	connect.WithReadMaxBytes(maxMessage), connect.WithCompressMinBytes(math.MaxInt),
)

type empty struct{}

func unary[In, Out any](r router, procedure string, serve func(context.Context, *In) (*Out, error)) {
	r.limited(procedure, maxCalls, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, in *In) (*Out, error) {
		out, err := serve(ctx, in)
		return out, r.explain(ctx, err)
	}, rpcOptions))
}

func serverStream[In, Out any](r router, procedure string, serve func(context.Context, *In, *connect.ServerStream[Out]) error) {
	r.limited(procedure, maxStreams, connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, in *In, out *connect.ServerStream[Out]) error {
		return r.explain(ctx, serve(ctx, in, out))
	}, rpcOptions, connect.WithReadMaxBytes(schemas.MaxTaskBytes)))
}

func clientStream[In any](r router, procedure string, serve func(context.Context, *connect.ClientStream[In]) error) {
	r.limited(procedure, maxCalls, connect.NewClientStreamHandlerSimple(procedure, func(ctx context.Context, in *connect.ClientStream[In]) (*empty, error) {
		return &empty{}, r.explain(ctx, serve(ctx, in))
	}, rpcOptions))
}
