package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"syscall"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// refusal is an error with its HTTP status.
type refusal struct {
	status int
	detail string
}

func (r *refusal) Error() string { return r.detail }

func refusef(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func (s *Session) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() != nil {
		err = context.Cause(r.Context())
	}
	answer := api.Refusal{Status: statusOf(err), Detail: s.cfg.Mask.String(err.Error())}
	if bad, ok := errors.AsType[*schemas.FieldError](err); ok {
		answer.Field = bad.Field
	}
	if setup, ok := errors.AsType[*vm.SetupError](err); ok {
		answer.ExitCode = setup.ExitCode
	}
	answer.Write(w)
}

func statusOf(err error) int {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.status
	}
	if problem, ok := errors.AsType[huma.StatusError](err); ok {
		return problem.GetStatus()
	}
	if _, ok := errors.AsType[*vm.LostError](err); ok {
		return http.StatusGone
	}
	if guest, ok := errors.AsType[*proto.Error](err); ok {
		switch guest.Errno {
		case syscall.ENOENT, syscall.ENOTDIR:
			return http.StatusNotFound
		case syscall.EISDIR, syscall.ENOTEMPTY, syscall.EEXIST, syscall.EBUSY:
			return http.StatusConflict
		case syscall.ENOSPC:
			return http.StatusInsufficientStorage
		}
		return http.StatusUnprocessableEntity
	}
	_, setup := errors.AsType[*vm.SetupError](err)
	if _, field := errors.AsType[*schemas.FieldError](err); setup || field {
		return http.StatusUnprocessableEntity
	}
	if errors.Is(err, io.ErrUnexpectedEOF) { // the request's body
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}
