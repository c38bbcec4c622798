package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	problemType = "application/problem+json"
	// noRoomType tells a full fleet from an outage, since both are 503.
	noRoomType = "urn:rekindle:no-room"
)

// Problem is an RFC 9457 problem document. It is the error of every route, on servers and runners.
type Problem struct {
	Type     string   `json:"type" doc:"urn:rekindle:no-room when no runner can host a sandbox. Else about:blank: the status tells the kind."`
	Title    string   `json:"title"`
	Status   int      `json:"status"`
	Detail   string   `json:"detail" doc:"What went wrong, in words fit for a user."`
	Field    string   `json:"field,omitempty" doc:"The field or parameter at fault."`
	Accepted []string `json:"accepted,omitempty" doc:"Of several tasks, the ids admitted before this one was refused."`
	ExitCode int      `json:"exit_code,omitempty" doc:"For a command that could not be started, what a shell would give: 126 or 127."`
}

// Problemf returns a problem whose detail is shown to users.
func Problemf(status int, format string, args ...any) *Problem {
	return &Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string { return p.Detail }

// GetStatus implements [huma.StatusError].
func (p *Problem) GetStatus() int { return p.Status }

// ContentType implements [huma.ContentTypeFilter].
func (*Problem) ContentType(string) string { return problemType }

func (p *Problem) withHeaders() error {
	if p.Status == http.StatusServiceUnavailable {
		return huma.ErrorWithHeaders(p, http.Header{"Retry-After": {"1"}})
	}
	return p
}

// Write answers with the problem.
func (p *Problem) Write(w http.ResponseWriter) {
	w.Header().Del("Content-Disposition")
	w.Header().Set("Content-Type", problemType)
	if p.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	if p.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="rekindle"`)
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // fails only if the caller has gone
}

// Explain turns any error into what the caller is told.
func (s *Server) Explain(ctx context.Context, err error) *Problem { return s.explain(ctx, err) }

func (s *server) explain(ctx context.Context, err error) *Problem {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p
	}
	if field, ok := errors.AsType[*schemas.FieldError](err); ok {
		p := Problemf(http.StatusUnprocessableEntity, "%v", err)
		p.Field = field.Field
		return p
	}
	if errors.Is(err, jobs.ErrNoRoom) {
		p := Problemf(http.StatusServiceUnavailable, "%v", err)
		p.Type = noRoomType
		return p
	}
	if status := statusOf(err); status != 0 {
		return Problemf(status, "%v", err)
	}
	if ctx.Err() != nil { // or the caller has gone, and hears nothing
		return Problemf(http.StatusServiceUnavailable, "the server is stopping; try again")
	}
	if errors.Is(err, checkpoint.ErrNotFound) {
		return Problemf(http.StatusServiceUnavailable, "a newer checkpoint has replaced these files; try again")
	}
	s.Log.ErrorContext(ctx, "request failed", "error", err)
	return Problemf(http.StatusInternalServerError, "the server failed; its log has the cause")
}

// statusOf returns 0 for an error whose text is not meant for users.
func statusOf(err error) int {
	switch {
	case errors.Is(err, jobs.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, jobs.ErrConflict), errors.Is(err, jobs.ErrPaused):
		return http.StatusConflict
	case errors.Is(err, jobs.ErrInvalid), errors.Is(err, checkpoint.ErrNotFile), errors.Is(err, checkpoint.ErrNotFolder):
		return http.StatusUnprocessableEntity
	case errors.Is(err, checkpoint.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, jobs.ErrLost):
		return http.StatusGone
	case errors.Is(err, jobs.ErrFull):
		return http.StatusInsufficientStorage
	case errors.Is(err, jobs.ErrUnavailable):
		return http.StatusServiceUnavailable
	}
	return 0
}

// rewordValidation gives huma's own refusals of parameters the form of all
// other problems, with the cause in the detail.
func rewordValidation(_ huma.Context, _ string, body any) (any, error) {
	model, ok := body.(*huma.ErrorModel)
	if !ok {
		return body, nil
	}
	p := Problemf(model.Status, "%s", model.Detail)
	var causes []string
	for _, cause := range model.Errors {
		if cause != nil {
			_, p.Field, _ = strings.Cut(cause.Location, ".")
			causes = append(causes, p.Field+": "+cause.Message)
		}
	}
	if len(causes) > 0 {
		p.Detail = strings.Join(causes, "; ")
	}
	return p, nil
}
