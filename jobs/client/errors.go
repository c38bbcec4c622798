package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// Use [errors.Is] with these to tell kinds of [Problem] apart.
var (
	ErrInvalid      = errors.New("invalid request")
	ErrUnauthorized = errors.New("not authorized")
	ErrNotFound     = errors.New("not found")
	ErrConflict     = errors.New("conflict") // the id has another spec, or the task is in the wrong state
	ErrFull         = errors.New("storage is full")
	ErrUnavailable  = errors.New("service unavailable")
)

var kinds = map[int]error{
	http.StatusBadRequest:            ErrInvalid,
	http.StatusRequestEntityTooLarge: ErrInvalid,
	http.StatusUnprocessableEntity:   ErrInvalid,
	http.StatusUnauthorized:          ErrUnauthorized,
	http.StatusForbidden:             ErrUnauthorized,
	http.StatusNotFound:              ErrNotFound,
	http.StatusConflict:              ErrConflict,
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
}

func (p *Problem) Error() string { return p.Detail }

// Unwrap returns the kind of problem, such as [ErrNotFound].
func (p *Problem) Unwrap() error { return kinds[p.Status] }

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
