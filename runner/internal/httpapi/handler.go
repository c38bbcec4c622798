// Package httpapi is the runner's half of the HTTP API. It translates the requests for one
// running sandbox into calls of its [vm.VM], and their results and errors into answers.
// The routes are declared in package api.
package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Config is what a handler serves.
type Config struct {
	VM   *vm.VM
	Mask secrets.Mask
	// Hooks are given to every command.
	Hooks vm.Hooks
	// Dial stands in for the VM's own.
	Dial func(ctx context.Context, port uint16) (*vm.Conn, error)
	// E2B serves the visits to [schemas.E2BPort].
	E2B http.Handler
}

// Handler is an [api.SandboxHandler].
type Handler struct {
	Config
	life context.Context
	end  context.CancelCauseFunc
	// guest keeps connections to the guest's ports.
	guest *http.Transport
}

// New returns a handler, which the caller closes.
func New(cfg Config) *Handler {
	h := &Handler{Config: cfg}
	h.life, h.end = context.WithCancelCause(context.Background())
	h.guest = h.newTransport()
	context.AfterFunc(h.life, h.guest.CloseIdleConnections)
	return h
}

// ServeHTTP serves a request for this sandbox, by its full path.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	defer context.AfterFunc(h.life, func() { cancel(context.Cause(h.life)) })()
	switch visit, isVisit := api.VisitOf(r); {
	case !isVisit:
		api.ServeSandbox(w, r.WithContext(ctx), h)
	case visit.Port == schemas.E2BPort:
		h.E2B.ServeHTTP(w, r.WithContext(ctx))
	default:
		h.visit(w, r.WithContext(ctx), visit.Port)
	}
}

// Close ends the open requests. It can be repeated.
func (h *Handler) Close() {
	select {
	case <-h.VM.Done():
		h.end(h.VM.Err())
	default:
		h.end(api.Problemf(http.StatusConflict, "the sandbox was stopped or removed during the call"))
	}
}

var errMoved = api.Problemf(http.StatusConflict, "the sandbox's runner was stopped during the call")

// Move is Close for a sandbox whose processes go on elsewhere. Those who are attached to one will attach again.
func (h *Handler) Move() { h.end(errMoved) }

// Explain implements [api.SandboxHandler].
func (h *Handler) Explain(ctx context.Context, err error) *api.Problem {
	// The handler's life comes first, since its end reaches the request's context a moment later.
	err = cmp.Or(context.Cause(h.life), context.Cause(ctx), err)
	p := api.Problemf(statusOf(err), "%s", h.Mask.String(err.Error()))
	if bad, ok := errors.AsType[*schemas.FieldError](err); ok {
		p.Field = bad.Field
	}
	if setup, ok := errors.AsType[*vm.SetupError](err); ok {
		p.ExitCode = setup.ExitCode
	}
	return p
}

func statusOf(err error) int {
	if p, ok := errors.AsType[*api.Problem](err); ok {
		return p.Status
	}
	if guest, ok := errors.AsType[*proto.Error](err); ok {
		return statusOfErrno(guest.Errno)
	}
	switch edit, isEdit := errors.AsType[*vm.EditError](err); {
	case isEdit && edit.TooLarge:
		return http.StatusRequestEntityTooLarge
	case isEdit:
		return http.StatusConflict
	case is[*vm.LostError](err):
		return http.StatusGone
	case is[*vm.SetupError](err), is[*schemas.FieldError](err):
		return http.StatusUnprocessableEntity
	case errors.Is(err, vm.ErrBusy), errors.Is(err, vm.ErrNoConnection):
		return http.StatusTooManyRequests
	case errors.Is(err, vm.ErrInterrupted):
		return http.StatusBadGateway
	case errors.Is(err, io.ErrUnexpectedEOF): // the request's body
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

func statusOfErrno(errno syscall.Errno) int {
	switch errno {
	case syscall.ENOENT, syscall.ENOTDIR:
		return http.StatusNotFound
	case syscall.EISDIR, syscall.ENOTEMPTY, syscall.EEXIST, syscall.EBUSY:
		return http.StatusConflict
	case syscall.ENOSPC:
		return http.StatusInsufficientStorage
	}
	return http.StatusUnprocessableEntity
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func invalidf(format string, args ...any) error {
	return api.Problemf(http.StatusUnprocessableEntity, format, args...)
}

func writeJSON(w http.ResponseWriter, status int, v any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // the caller has left
	return nil
}

// noContent answers a call that has nothing to say, unless it failed.
func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
