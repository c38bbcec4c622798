package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/rekindle-vm/rekindle/schemas"
)

// cleanUpTimeout bounds how long Stream tries to kill a command that it leaves.
const cleanUpTimeout = 10 * time.Second

// Exec runs a command and returns how it ended, with up to 1 MiB of each
// stream. A command that fails is not an error: look at the result's ExitCode.
// Ending ctx kills it. A request that may have arrived is never repeated.
func (s *Sandbox) Exec(ctx context.Context, command schemas.Exec) (result schemas.ExecResult, err error) {
	err = s.launch(ctx, "/exec", command, &result)
	return result, err
}

// Start starts a command in the background. It goes on after
// a sleep. A request that may have arrived is never repeated.
func (s *Sandbox) Start(ctx context.Context, command schemas.Exec) (process schemas.Process, err error) {
	err = s.launch(ctx, "/processes", command, &process)
	return process, err
}

func (s *Sandbox) launch(ctx context.Context, route string, command schemas.Exec, out any) error {
	if err := command.Validate(); err != nil {
		return err
	}
	if !utf8.ValidString(command.Stdin) { // JSON would change it
		return &schemas.FieldError{Field: "stdin", Reason: "is not valid UTF-8; stream binary input"}
	}
	return s.call(ctx, request{method: http.MethodPost, path: route, body: command, once: true, needsVM: true}, out)
}

// Stream runs a command that is connected to streams, as by [Sandbox.Attach],
// and returns how it ended. It has no timeout but the command's own. Ending ctx kills it.
func (s *Sandbox) Stream(ctx context.Context, command schemas.Exec, streams Streams) (schemas.Exit, error) {
	command.OpenStdin = streams.Stdin != nil
	process, err := s.Start(ctx, command)
	if err != nil {
		return schemas.Exit{}, err
	}
	exit, err := s.Attach(ctx, process.ID, streams)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	// A command that has exited leaves only its output, which newer ones push out.
	left := s.RemoveProcess(ctx, process.ID)
	if err != nil && left != nil && !errors.Is(left, ErrNotFound) && !errors.Is(left, ErrLost) {
		err = fmt.Errorf("%w; the command may still be running, as process %s", err, process.ID)
	}
	return exit, err
}

// Processes lists the background processes, those that have exited too,
// and then the daemons that commands have left behind.
func (s *Sandbox) Processes(ctx context.Context) ([]schemas.Process, error) {
	var list struct {
		Processes []schemas.Process `json:"processes"`
	}
	err := s.call(ctx, request{path: "/processes", needsVM: true}, &list)
	return list.Processes, err
}

// Process returns one background process.
func (s *Sandbox) Process(ctx context.Context, id string) (process schemas.Process, err error) {
	err = s.callProcess(ctx, id, request{}, &process)
	return process, err
}

// Signal sends a signal to a background process and its process group: a name
// such as TERM, or a number.
func (s *Sandbox) Signal(ctx context.Context, id, signal string) error {
	return s.callProcess(ctx, id, request{method: http.MethodPost, path: "/signal", body: map[string]string{"signal": signal}, once: true}, nil)
}

// RemoveProcess kills a background process if it still runs, and forgets it and its output.
func (s *Sandbox) RemoveProcess(ctx context.Context, id string) error {
	return s.callProcess(ctx, id, request{method: http.MethodDelete, once: true}, nil)
}

func processPath(id, rest string) (string, error) { return pathOf("process", "/processes/", id, rest) }

func (s *Sandbox) callProcess(ctx context.Context, id string, req request, out any) (err error) {
	if req.path, err = processPath(id, req.path); err != nil {
		return err
	}
	req.needsVM = true
	return s.call(ctx, req, out)
}
