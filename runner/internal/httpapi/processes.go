package httpapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	defaultExecTimeout = 10 * time.Minute
	// killWait bounds the wait for a killed process, whose end may stand behind output that a slow reader holds up.
	killWait = 2 * time.Second
)

// readCommand is as with `docker exec`: the image's entrypoint plays no part.
func (h *Handler) readCommand(w http.ResponseWriter, r *http.Request) (vm.Command, error) {
	e, err := api.ParseBody(w, r, schemas.MaxTaskBytes, schemas.ParseExec)
	return vm.Command{
		Entrypoint: []string{}, Args: e.Command, Env: e.Env, User: e.User, Workdir: e.Workdir,
		Stdin: []byte(e.Stdin), OpenStdin: e.OpenStdin, Terminal: (*proto.TerminalSize)(e.Terminal),
		Timeout: time.Duration(e.Timeout), Hooks: h.Hooks, Linger: true,
		OOMGroup: e.Terminal == nil, // an interactive shell outlives a command that was typed into it
	}, err
}

// Exec implements [api.SandboxHandler].
func (h *Handler) Exec(w http.ResponseWriter, r *http.Request, _ *api.SandboxInput) error {
	cmd, err := h.readCommand(w, r)
	if err != nil {
		return err
	}
	if cmd.OpenStdin || cmd.Terminal != nil {
		return invalidf("open_stdin and terminal need a process to attach to: POST to .../processes")
	}
	cmd.Timeout = cmp.Or(cmd.Timeout, defaultExecTimeout)
	result, err := h.VM.Exec(r.Context(), cmd)
	if setup, ok := errors.AsType[*vm.SetupError](err); ok && setup.ExitCode != 0 { // as a shell would
		result.Code, result.Stderr = setup.ExitCode, h.Mask.String(setup.Message)+"\n"
	} else if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, schemas.ExecResult{
		Exit: exitOf(result.Exit), Stdout: result.Stdout, Stderr: result.Stderr, Truncated: result.Truncated,
	})
}

// StartProcess implements [api.SandboxHandler].
func (h *Handler) StartProcess(w http.ResponseWriter, r *http.Request, _ *api.SandboxInput) error {
	cmd, err := h.readCommand(w, r)
	if err != nil {
		return err
	}
	// Random, so that an id from before a crash names nothing after it.
	p, err := h.VM.Spawn(r.Context(), strings.ToLower(rand.Text()[:8]), cmd)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, describe(p))
}

// ListProcesses implements [api.SandboxHandler].
func (h *Handler) ListProcesses(w http.ResponseWriter, r *http.Request, _ *api.ProcessesInput) error {
	daemons, err := h.daemons(r.Context())
	if err != nil {
		return err
	}
	list := api.ProcessList{Processes: []schemas.Process{}}
	for _, p := range h.VM.Background() {
		list.Processes = append(list.Processes, describe(p))
	}
	list.Processes = append(list.Processes, daemons...)
	return writeJSON(w, http.StatusOK, list)
}

// GetProcess implements [api.SandboxHandler].
func (h *Handler) GetProcess(w http.ResponseWriter, r *http.Request, in *api.ProcessInput) error {
	if isDaemon(in.Process) {
		daemon, err := h.daemon(r.Context(), in.Process)
		if err != nil {
			return err
		}
		return writeJSON(w, http.StatusOK, daemon)
	}
	p, err := h.process(in.Process)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, describe(p))
}

// RemoveProcess implements [api.SandboxHandler].
func (h *Handler) RemoveProcess(w http.ResponseWriter, r *http.Request, in *api.ProcessInput) error {
	if isDaemon(in.Process) {
		return noContent(w, h.signalDaemon(r.Context(), in.Process, syscall.SIGKILL))
	}
	p, err := h.process(in.Process)
	if err != nil {
		return err
	}
	p.Forget()
	select {
	case <-p.Done():
	case <-r.Context().Done():
	}
	return noContent(w, r.Context().Err())
}

// SignalProcess implements [api.SandboxHandler].
func (h *Handler) SignalProcess(w http.ResponseWriter, r *http.Request, in *api.ProcessInput) error {
	name, err := api.ParseBody(w, r, schemas.MaxTaskBytes, parseSignal)
	if err != nil {
		return err
	}
	signal, err := signalNamed(name)
	if err != nil {
		return err
	}
	if isDaemon(in.Process) {
		return noContent(w, h.signalDaemon(r.Context(), in.Process, signal))
	}
	p, err := h.process(in.Process)
	if err != nil {
		return err
	}
	if err = p.Signal(r.Context(), signal); err == nil && signal == syscall.SIGKILL {
		select { // so that a listing which follows shows its end
		case <-p.Done():
		case <-time.After(killWait):
		}
	}
	return noContent(w, err)
}

func (h *Handler) process(id string) (*vm.Background, error) {
	if isDaemon(id) {
		return nil, api.Problemf(http.StatusConflict, "process %q has no output to attach to; that needs one which was started in the background", id)
	}
	for _, p := range h.VM.Background() {
		if p.ID == id {
			return p, nil
		}
	}
	return nil, api.Problemf(http.StatusNotFound, "no process %q: it was removed, or did not last through a sleep or a crash", id)
}

func describe(p *vm.Background) schemas.Process {
	info := schemas.Process{ID: p.ID, PID: p.PID(), Command: p.Args, Terminal: p.Terminal, StartedAt: p.StartedAt}
	if exit, exited := p.Exited(); exited {
		info.Exit = new(exitOf(exit))
	}
	return info
}

func exitOf(exit vm.Exit) schemas.Exit {
	return schemas.Exit{ExitCode: exit.Code, OOM: exit.OOM, TimedOut: exit.TimedOut}
}

func parseSignal(body []byte) (string, error) {
	var request struct{ Signal any }
	if json.Unmarshal(body, &request) != nil || request.Signal == nil {
		return "", errors.New(`the body is JSON such as {"signal": "TERM"}`)
	}
	return fmt.Sprint(request.Signal), nil
}

func sendSignal(ctx context.Context, p *vm.Background, name string) error {
	signal, err := signalNamed(name)
	if err != nil {
		return err
	}
	return p.Signal(ctx, signal)
}

// signalNamed takes a number, or a name with or without its SIG.
func signalNamed(name string) (syscall.Signal, error) {
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG"))
	if number, err := strconv.Atoi(name); err == nil {
		signal = syscall.Signal(number)
	}
	if signal < 1 || signal > 64 {
		return 0, invalidf("signal: %q is neither a name such as TERM nor a number from 1 to 64", name)
	}
	return signal, nil
}
