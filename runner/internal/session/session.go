// Package session serves the HTTP routes of one running sandbox: commands,
// background processes, files and ports.
package session

import (
	"context"
	"net/http"
	"sync"

	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// maxCalls bounds the requests and processes that occupy the control stream. It
// is below the stream's own limit, so that files can always be saved.
const maxCalls = 48

// handler serves a route. It returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *http.Request) error

// Config is what a session needs beside its VM.
type Config struct {
	// ScratchDir takes the output of background processes.
	ScratchDir string
	Mask       secrets.Mask
	// Service, if not nil, is started as the background process "service".
	Service *vm.Command
	// Hooks are given to every command.
	Hooks vm.Hooks
}

// Session is a sandbox as its users see it, from one boot to the next sleep.
type Session struct {
	box       *vm.VM
	cfg       Config
	mux       *http.ServeMux
	calls     chan struct{}
	processes table
	service   *process // nil if there is none
	// editing is held for an edit. Of two at once, only the last would hold.
	editing sync.Mutex

	life context.Context
	end  context.CancelCauseFunc
}

// Start starts the service, if there is one. The context bounds the start alone.
func Start(ctx context.Context, box *vm.VM, cfg Config) (*Session, error) {
	s := &Session{box: box, cfg: cfg, mux: http.NewServeMux(), calls: make(chan struct{}, maxCalls)}
	s.life, s.end = context.WithCancelCause(context.Background())
	for pattern, handle := range map[string]handler{
		"POST /v1/sandboxes/{id}/exec":                   s.exec,
		"POST /v1/sandboxes/{id}/processes":              s.startProcess,
		"GET /v1/sandboxes/{id}/processes":               s.listProcesses,
		"GET /v1/sandboxes/{id}/processes/{pid}":         s.withProcess(getProcess),
		"DELETE /v1/sandboxes/{id}/processes/{pid}":      s.withProcess(s.deleteProcess),
		"POST /v1/sandboxes/{id}/processes/{pid}/signal": s.withProcess(signalProcess),
		"GET /v1/sandboxes/{id}/processes/{pid}/attach":  s.withProcess(attach),
		"GET /v1/sandboxes/{id}/files/{path...}":         s.asCall(s.getFile),
		"PUT /v1/sandboxes/{id}/files/{path...}":         s.asCall(s.putFile),
		"PATCH /v1/sandboxes/{id}/files/{path...}":       s.asCall(s.editFile),
		"DELETE /v1/sandboxes/{id}/files/{path...}":      s.asCall(s.deleteFile),
		"GET /v1/sandboxes/{id}/ports/{port}":            s.asCall(s.tunnel),
		"/": func(_ http.ResponseWriter, r *http.Request) error {
			return refusef(http.StatusNotFound, "no route %s %q", r.Method, r.URL.Path)
		},
	} {
		s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); err != nil {
				s.refuse(w, r, err)
			}
		})
	}
	if cfg.Service != nil {
		var err error
		if s.service, err = s.spawn(ctx, "service", *cfg.Service, 0); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// ServeHTTP serves a request for this sandbox, by its full path.
func (s *Session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	defer context.AfterFunc(s.life, func() { cancel(context.Cause(s.life)) })()
	s.mux.ServeHTTP(w, r.WithContext(ctx))
}

var errClosed = refusef(http.StatusConflict, "the sandbox was stopped or removed during the call")

// Close ends the open requests, and frees the processes' output. It can be repeated.
func (s *Session) Close() {
	select {
	case <-s.box.Done():
		s.end(s.box.Err())
	default:
		s.end(errClosed)
	}
	for _, p := range s.processes.all() {
		p.output.close()
	}
}

// occupy takes a place on the control stream.
func (s *Session) occupy() (leave func(), err error) {
	select {
	case s.calls <- struct{}{}:
		return func() { <-s.calls }, nil
	default:
		return nil, refusef(http.StatusTooManyRequests, "the sandbox has %d commands, transfers and tunnels under way, which is the most", maxCalls)
	}
}

func (s *Session) asCall(handle handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		leave, err := s.occupy()
		if err != nil {
			return err
		}
		defer leave()
		return handle(w, r)
	}
}
