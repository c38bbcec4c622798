package e2bapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"

	"connectrpc.com/connect"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// explain gives an error its code.
func (r router) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return connect.NewError(connect.CodeDeadlineExceeded, ctx.Err())
	}
	select {
	case <-ctx.Done():
	case <-r.handler.VM.Done():
	default:
		return connect.NewError(codeOf(err), errors.New(r.handler.Mask.String(textOf(err))))
	}
	// The SDKs go on to ask which it was.
	return errorf(connect.CodeUnavailable, "the call was cut off by a pause or a move, or the sandbox was killed or reached its end of life")
}

func errorf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

func textOf(err error) string {
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded.Message()
	}
	return err.Error()
}

func codeOf(err error) connect.Code {
	_, refused := errors.AsType[*proto.Error](err)
	_, notStarted := errors.AsType[*vm.SetupError](err)
	switch {
	case errors.Is(err, syscall.ENOENT):
		return connect.CodeNotFound
	case errors.Is(err, syscall.EEXIST):
		return connect.CodeAlreadyExists
	case errors.Is(err, vm.ErrBusy), errors.Is(err, vm.ErrNoConnection), errors.Is(err, syscall.ENOSPC):
		return connect.CodeResourceExhausted
	case errors.Is(err, vm.ErrInterrupted):
		return connect.CodeAborted
	case refused, notStarted, errors.Is(err, vm.ErrTooMuch):
		return connect.CodeInvalidArgument
	}
	return connect.CodeOf(err)
}

func statusOf(err error) int {
	switch code := codeOf(err); {
	case errors.Is(err, syscall.ENOSPC):
		return http.StatusInsufficientStorage
	case code == connect.CodeNotFound:
		return http.StatusNotFound
	case code == connect.CodeResourceExhausted:
		return http.StatusTooManyRequests
	case code == connect.CodeInvalidArgument, code == connect.CodeAlreadyExists:
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}
