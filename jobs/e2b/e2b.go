// Package e2b lets E2B's SDKs use Rekindle's sandboxes.
//
// It translates E2B's control API into calls of a [jobs.Service], and lets the SDKs' calls into a
// sandbox through to its runner, where package e2bapi serves them. An API key is a Rekindle token.
package e2b

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Handler serves E2B's routes, and leaves all others to the server.
type Handler struct {
	server   *api.Server
	everyone *jobs.Service
	// retention is how long a paused sandbox is kept.
	retention time.Duration
	routes    *http.ServeMux
}

// New wraps a server of the service.
func New(server *api.Server, svc *jobs.Service, retention time.Duration) *Handler {
	h := &Handler{server: server, everyone: svc, retention: retention, routes: http.NewServeMux()}
	for _, version := range []string{"", "/v2"} {
		h.route("POST "+version+"/sandboxes", call.create)
		h.route("GET "+version+"/sandboxes", call.list)
		h.route("POST "+version+"/sandboxes/{id}/connect", withSandbox(call.connect))
	}
	h.route("GET /sandboxes/{id}", withSandbox(call.get))
	h.route("DELETE /sandboxes/{id}", call.kill)
	h.route("POST /sandboxes/{id}/resume", withSandbox(call.connect))
	h.route("POST /sandboxes/{id}/timeout", withSandbox(call.setTimeout))
	h.route("POST /sandboxes/{id}/pause", withSandbox(call.pause))
	h.route("POST /sandboxes/{id}/fork", withSandbox(call.fork))
	h.route("PUT /sandboxes/{id}/network", withSandbox(call.setNetwork))
	h.route("GET /sandboxes/{id}/metrics", withSandbox(call.metrics))
	h.route("POST /sandboxes/{id}/snapshots", withSandbox(call.snapshot))
	h.route("GET /snapshots", call.listSnapshots)
	h.route("DELETE /templates/{id}", call.removeSnapshot)
	h.addUnsupportedRoutes()
	return h
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if h.serveVisit(w, r) {
		return
	}
	_, _, isPort := h.server.PortOf(r)
	if _, pattern := h.routes.Handler(r); pattern != "" && !isPort {
		h.routes.ServeHTTP(w, r)
	} else {
		h.server.ServeHTTP(w, r)
	}
}

// call is one request to the control API.
type call struct {
	*Handler
	ctx context.Context
	w   http.ResponseWriter
	r   *http.Request
	// service holds only what the key may see. Its owner is empty for an administrator.
	service *jobs.Service
	owner   string
}

// route registers a handler, which returns an error only if it has written nothing.
func (h *Handler) route(pattern string, handle func(call) error) {
	h.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		api.MakeInert(w.Header())
		service, owner, err := h.server.ServiceFor(r, r.Header.Get("X-Api-Key"))
		if err == nil {
			err = handle(call{h, r.Context(), w, r, service, owner})
		}
		if err != nil {
			f := h.failureOf(r.Context(), err)
			writeJSON(w, f.Code, f)
		}
	})
}

func withSandbox(handle func(call, *ledger.Entry) error) func(call) error {
	return func(c call) error {
		box, err := c.service.SandboxEntry(c.ctx, c.r.PathValue("id"))
		if err != nil {
			return err
		} else if box.Sandbox.Kept {
			return jobs.ErrNoSandbox
		}
		return handle(c, box)
	}
}

// read parses the body, which may be empty. It passes over fields that newer SDKs have added.
func read[T any](c call) (T, error) {
	return api.ParseBody(c.w, c.r, schemas.MaxTaskBytes, func(body []byte) (value T, err error) {
		if len(body) > 0 {
			err = json.Unmarshal(body, &value)
		}
		return value, err
	})
}

func (c call) answer(status int, body any) error {
	writeJSON(c.w, status, body)
	return nil
}

func (c call) noContent(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}

// failure is E2B's form of an error.
type failure struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (h *Handler) failureOf(ctx context.Context, err error) *failure {
	p := h.server.Explain(ctx, err)
	if p.Status == http.StatusUnprocessableEntity {
		return &failure{http.StatusBadRequest, p.Detail}
	}
	return &failure{p.Status, p.Detail}
}

func invalidf(format string, args ...any) error {
	return api.Problemf(http.StatusBadRequest, format, args...)
}
