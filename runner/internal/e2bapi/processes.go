package e2bapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

type (
	processConfig struct {
		Cmd  string            `json:"cmd"`
		Args []string          `json:"args,omitempty"`
		Envs map[string]string `json:"envs,omitempty"`
		Cwd  string            `json:"cwd,omitempty"`
	}
	// processInfo is also the label of a process that an SDK has started.
	processInfo struct {
		Config processConfig `json:"config"`
		PID    int64         `json:"pid"`
		Tag    string        `json:"tag,omitempty"`
	}
	terminal struct {
		Size struct{ Cols, Rows uint16 }
	}
	selector struct {
		PID int64
		Tag string
	}
	input struct{ Stdin, Pty []byte }

	startRequest struct {
		Process processConfig
		Pty     *terminal
		Tag     string
		// Stdin is open unless this says otherwise.
		Stdin *bool
	}
	// processRequest is that of every call about one process.
	processRequest struct {
		Process selector
		Pty     *terminal
		Input   input
		// Signal is a name or a number.
		Signal any
	}
	inputEvent struct {
		Start *processRequest
		Data  *processRequest
	}
	processList struct {
		Processes []processInfo `json:"processes"`
	}

	processResponse struct {
		Event processEvent `json:"event"`
	}
	processEvent struct {
		Start     *started `json:"start,omitempty"`
		Data      *output  `json:"data,omitempty"`
		End       *ended   `json:"end,omitempty"`
		KeepAlive *empty   `json:"keepalive,omitempty"`
	}
	started struct {
		PID int64 `json:"pid"`
	}
	output struct {
		Stdout []byte `json:"stdout,omitempty"`
		Stderr []byte `json:"stderr,omitempty"`
		Pty    []byte `json:"pty,omitempty"`
	}
	ended struct {
		ExitCode int    `json:"exitCode"`
		Exited   bool   `json:"exited"`
		Status   string `json:"status"`
		Error    string `json:"error,omitempty"`
	}
)

func (h *Handler) addProcessRoutes(r router) {
	const service = "/process.Process/"
	serverStream(r, service+"Start", h.start)
	serverStream(r, service+"Connect", h.connect)
	clientStream(r, service+"StreamInput", h.streamInput)
	unary(r, service+"List", h.list)
	unary(r, service+"Update", h.withProcess(resize))
	unary(r, service+"SendInput", h.withProcess(sendInput))
	unary(r, service+"SendSignal", h.withProcess(sendSignal))
	unary(r, service+"CloseStdin", h.withProcess(closeStdin))
}

func (t *terminal) size() *proto.TerminalSize {
	if t == nil {
		return nil
	}
	return &proto.TerminalSize{Rows: t.Size.Rows, Cols: t.Size.Cols}
}

// start runs a process that outlives the call, though not the call's deadline.
func (h *Handler) start(ctx context.Context, in *startRequest, out *connect.ServerStream[processResponse]) (err error) {
	user, config := callOf(ctx).user, in.Process
	cmd := vm.Command{
		Entrypoint: []string{}, Args: append([]string{config.Cmd}, config.Args...), Env: config.Envs, User: user,
		OpenStdin: in.Stdin == nil || *in.Stdin, Terminal: in.Pty.size(), Hooks: h.Hooks, Linger: true, OOMGroup: in.Pty == nil,
	}
	if cmd.Label, err = json.Marshal(processInfo{Config: config, Tag: in.Tag}); err != nil {
		return err
	}
	if err := (schemas.Exec{Command: cmd.Args, Env: cmd.Env, User: user}).Validate(); err != nil {
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	if cmd.Workdir, err = h.VM.Resolve(ctx, user, config.Cwd); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok {
		cmd.Timeout = max(time.Until(deadline), 1)
	}
	p, err := h.VM.Spawn(ctx, strings.ToLower(rand.Text()[:8]), cmd)
	if err != nil {
		return err
	}
	return h.follow(ctx, p, 0, out)
}

func (h *Handler) connect(ctx context.Context, in *processRequest, out *connect.ServerStream[processResponse]) error {
	p, err := h.find(in.Process)
	if err != nil {
		return err
	}
	return h.follow(ctx, p, p.Output.Size(), out)
}

// follow sends a process's output from an offset on, and then its end.
func (h *Handler) follow(ctx context.Context, p *vm.Background, offset int64, out *connect.ServerStream[processResponse]) error {
	defer h.followers.add(p)()
	reader, buf := p.Output.Open(offset), make([]byte, proto.MaxData)
	defer reader.Leave()
	for event := (processEvent{Start: &started{p.AwaitPID(ctx)}}); ; {
		if err := out.Send(&processResponse{event}); err != nil || event.End != nil {
			return err
		}
		waiting, cancel := context.WithTimeout(ctx, callOf(ctx).keepAlive)
		piece, err := reader.Next(waiting, buf)
		cancel()
		switch event = (processEvent{}); {
		case errors.Is(err, context.DeadlineExceeded):
			event.KeepAlive, err = &empty{}, ctx.Err()
		case errors.Is(err, io.EOF):
			event.End, err = endOf(ctx, p)
		case p.Terminal:
			event.Data = &output{Pty: piece.Data}
		case piece.Stream == vm.Stderr:
			event.Data = &output{Stderr: piece.Data}
		default:
			event.Data = &output{Stdout: piece.Data}
		}
		if err != nil {
			return err
		}
	}
}

func endOf(ctx context.Context, p *vm.Background) (*ended, error) {
	exit, err := p.Wait(ctx)
	end := &ended{ExitCode: exit.Code, Exited: true, Status: fmt.Sprint("exit status ", exit.Code)}
	switch {
	case exit.TimedOut:
		return nil, errorf(connect.CodeDeadlineExceeded, "the command was killed at its timeout")
	case exit.OOM:
		end.Error = "killed for lack of memory"
	case exit.Code != 0:
		end.Error = end.Status
	}
	return end, err
}

// followers counts the streams of each process. No SDK can ask for one that
// has ended, so the last stream to see that frees its output.
type followers struct {
	mu     sync.Mutex
	counts map[*vm.Background]int
}

func (f *followers) add(p *vm.Background) (remove func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.counts == nil {
		f.counts = map[*vm.Background]int{}
	}
	f.counts[p]++
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.counts[p]--; f.counts[p] > 0 {
			return
		}
		delete(f.counts, p)
		if _, exited := p.Exited(); exited && p.Label != nil {
			p.Forget()
		}
	}
}

func (h *Handler) running() []*vm.Background {
	return slices.DeleteFunc(h.VM.Background(), func(p *vm.Background) bool {
		_, exited := p.Exited()
		return exited || p.PID() == 0
	})
}

func describeProcess(p *vm.Background) processInfo {
	info := processInfo{Config: processConfig{Cmd: p.Args[0], Args: p.Args[1:]}}
	_ = json.Unmarshal(p.Label, &info) // one that no SDK has started has none
	info.PID = p.PID()
	return info
}

func (h *Handler) list(context.Context, *empty) (*processList, error) {
	list := &processList{[]processInfo{}}
	for _, p := range h.running() {
		list.Processes = append(list.Processes, describeProcess(p))
	}
	return list, nil
}

func (h *Handler) find(s selector) (*vm.Background, error) {
	for _, p := range h.running() {
		if p.PID() == s.PID || s.Tag != "" && describeProcess(p).Tag == s.Tag {
			return p, nil
		}
	}
	return nil, errorf(connect.CodeNotFound, "no process %s is running", cmp.Or(s.Tag, fmt.Sprint(s.PID)))
}

func (h *Handler) withProcess(do func(context.Context, *vm.Background, *processRequest) error) func(context.Context, *processRequest) (*empty, error) {
	return func(ctx context.Context, in *processRequest) (*empty, error) {
		p, err := h.find(in.Process)
		if err != nil {
			return nil, err
		}
		return &empty{}, do(ctx, p, in)
	}
}

func resize(ctx context.Context, p *vm.Background, in *processRequest) error {
	if in.Pty == nil {
		return nil
	}
	return p.Resize(ctx, *in.Pty.size())
}

func sendInput(ctx context.Context, p *vm.Background, in *processRequest) error {
	return p.Write(ctx, append(in.Input.Stdin, in.Input.Pty...))
}

func closeStdin(ctx context.Context, p *vm.Background, _ *processRequest) error {
	return p.CloseInput(ctx)
}

// sendSignal returns from a kill only once the process is gone, since callers go on to look for it.
func sendSignal(ctx context.Context, p *vm.Background, in *processRequest) error {
	switch fmt.Sprint(in.Signal) {
	case "SIGNAL_SIGTERM", "15":
		return p.Signal(ctx, syscall.SIGTERM)
	case "SIGNAL_SIGKILL", "9":
		p.Kill()
		// It cannot end while its own caller leaves its output unread.
		waiting, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		_, _ = p.Wait(waiting)
		return nil
	}
	return errorf(connect.CodeInvalidArgument, "the signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL")
}

func (h *Handler) streamInput(ctx context.Context, in *connect.ClientStream[inputEvent]) (err error) {
	var p *vm.Background
	for err == nil && in.Receive() {
		switch event := in.Msg(); {
		case event.Start != nil:
			p, err = h.find(event.Start.Process)
		case event.Data != nil && p == nil:
			err = errorf(connect.CodeInvalidArgument, "the stream must begin by naming a process")
		case event.Data != nil:
			err = sendInput(ctx, p, event.Data)
		}
	}
	return cmp.Or(err, in.Err())
}
