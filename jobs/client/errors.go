package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/internal/silence"
)

// Use [errors.Is] with these to tell kinds of [Problem] apart.
var (
	ErrInvalid      = errors.New("invalid request")
	ErrUnauthorized = errors.New("not authorized")
	ErrNotFound     = errors.New("not found")
	ErrConflict     = errors.New("conflict") // the id has another spec, or the task is in the wrong state
	ErrFull         = errors.New("storage is full")
	ErrUnavailable  = errors.New("service unavailable")
	// ErrNoRoom means that no runner can host a sandbox just now. It is an
	// [ErrUnavailable] too, and [Problem.RetryAfter] says when to ask again.
	ErrNoRoom = fmt.Errorf("no room: %w", ErrUnavailable)
	// ErrLost means that a sandbox has died. [Sandbox.Wake] brings back its last saved files.
	ErrLost = errors.New("sandbox lost")
	// ErrBusy means that a sandbox has as many commands, transfers and tunnels under way
	// as it may, or that the caller has as many followers on a server.
	ErrBusy = errors.New("busy")
)

// ErrSilent is the cause of an [UnreachableError], if the server takes connections and answers nothing.
var ErrSilent = silence.Err

// ErrOutputLost means that some output of a task or a process is no longer kept. An [OutputLostError] says how much.
var ErrOutputLost = errors.New("output is no longer kept")

// OutputLostError reports output that was gone before it was read.
type OutputLostError struct{ Bytes int64 }

func (e *OutputLostError) Error() string {
	return fmt.Sprintf("%d bytes of output are no longer kept", e.Bytes)
}

// Unwrap returns [ErrOutputLost].
func (*OutputLostError) Unwrap() error { return ErrOutputLost }

var kinds = map[int]error{
	http.StatusBadRequest:            ErrInvalid,
	http.StatusRequestEntityTooLarge: ErrInvalid,
	http.StatusUnprocessableEntity:   ErrInvalid,
	http.StatusUnauthorized:          ErrUnauthorized,
	http.StatusForbidden:             ErrUnauthorized,
	http.StatusNotFound:              ErrNotFound,
	http.StatusConflict:              ErrConflict,
	http.StatusGone:                  ErrLost,
	http.StatusTooManyRequests:       ErrBusy,
	http.StatusInsufficientStorage:   ErrFull,
	http.StatusBadGateway:            ErrUnavailable,
	http.StatusServiceUnavailable:    ErrUnavailable,
	http.StatusGatewayTimeout:        ErrUnavailable,
}

// Problem is a refusal by the server: an RFC 9457 problem document.
type Problem struct {
	Status int    `json:"status"` // the HTTP status code
	Detail string `json:"detail"` // fit to show to a user
	Field  string `json:"field"`  // the field at fault, if any
	Type   string `json:"type"`   // a URI, where the status does not tell the kind
	// ExitCode is what a shell gives for a command that could not be started: 126, or 127 if it was not found.
	ExitCode int `json:"exit_code"`

	RetryAfter time.Duration `json:"-"` // how long the server asks the caller to wait, if at all
}

func (p *Problem) Error() string { return p.Detail }

// Unwrap returns the kind of problem, such as [ErrNotFound].
func (p *Problem) Unwrap() error {
	if p.Type == "urn:rekindle:no-room" {
		return ErrNoRoom
	}
	return kinds[p.Status]
}

func readProblem(resp *http.Response) *Problem {
	const maxProblemBytes = 1 << 20
	var p Problem
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxProblemBytes)).Decode(&p); err != nil || p.Detail == "" {
		// A proxy answered, or something that is not Rekindle.
		p.Detail = fmt.Sprintf("%s answered %q, and not as a Rekindle server does", resp.Request.URL.Redacted(), resp.Status)
		if target := resp.Header.Get("Location"); target != "" {
			p.Detail += "; it redirects to " + target
		}
	}
	p.Status = resp.StatusCode
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 31); err == nil {
		p.RetryAfter = time.Duration(seconds) * time.Second
	}
	return &p
}

// UnreachableError reports that no whole answer came from the server.
type UnreachableError struct {
	URL string
	Err error
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("cannot reach the server at %s: %v", e.URL, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }
