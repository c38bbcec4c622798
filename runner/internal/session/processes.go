package session

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxProcesses is how many are remembered. Past it, the oldest that has ended is forgotten.
const maxProcesses = 64

// process is a background command, with its output.
type process struct {
	*command
	info   schemas.Process
	output *outputRing
	// received counts the input from attached clients. One that reconnects can
	// tell by it whether any was lost on the way.
	received atomic.Int64
}

func (p *process) describe() schemas.Process {
	info := p.info
	select {
	case <-p.done:
		if p.err == nil { // or it went with the VM, and has no exit code
			info.Exit = &p.exit
		}
	default:
	}
	return info
}

// table holds the processes, oldest first.
type table struct {
	mu    sync.Mutex
	items []*process
}

func (t *table) all() []*process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.items)
}

func (t *table) add(p *process) {
	t.mu.Lock()
	t.items = append(t.items, p)
	var oldest *process
	if i := slices.IndexFunc(t.items, func(p *process) bool { return p.describe().Exit != nil }); i >= 0 && len(t.items) > maxProcesses {
		oldest = t.items[i]
	}
	t.mu.Unlock()
	if oldest != nil {
		t.forget(oldest)
	}
}

func (t *table) forget(p *process) {
	p.output.close()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.items = slices.DeleteFunc(t.items, func(other *process) bool { return other == p })
}

func (s *Session) spawn(ctx context.Context, id string, cmd vm.Command, timeout time.Duration) (*process, error) {
	output, err := newOutputRing(s.cfg.ScratchDir)
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = output.writer(stdoutByte), output.writer(stderrByte)
	c, err := s.launch(ctx, cmd, timeout)
	if err != nil {
		output.close()
		return nil, err
	}
	p := &process{command: c, output: output, info: schemas.Process{
		ID: id, Command: s.box.CommandLine(cmd), Terminal: cmd.Terminal != nil, StartedAt: time.Now().UTC(),
	}}
	go func() {
		<-c.done
		output.finish()
	}()
	if s.processes.add(p); s.life.Err() != nil { // Close has missed it
		output.close()
	}
	return p, nil
}

func (s *Session) startProcess(w http.ResponseWriter, r *http.Request) error {
	e, err := readExec(w, r)
	if err != nil {
		return err
	}
	// Random, so that an id from before a sleep names nothing after it.
	p, err := s.spawn(r.Context(), strings.ToLower(rand.Text()[:8]), commandOf(e), time.Duration(e.Timeout))
	if err != nil {
		return err
	}
	if e.Stdin != "" {
		s.feed(p.command, e)
	}
	return writeJSON(w, http.StatusCreated, p.describe())
}

func (s *Session) listProcesses(w http.ResponseWriter, _ *http.Request) error {
	list := []schemas.Process{}
	for _, p := range s.processes.all() {
		list = append(list, p.describe())
	}
	return writeJSON(w, http.StatusOK, map[string]any{"processes": list})
}

func (s *Session) withProcess(handle func(http.ResponseWriter, *http.Request, *process) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		for _, p := range s.processes.all() {
			if p.info.ID == r.PathValue("pid") {
				return handle(w, r, p)
			}
		}
		return refusef(http.StatusNotFound, "no process %q: processes end when their sandbox sleeps", r.PathValue("pid"))
	}
}

func getProcess(w http.ResponseWriter, _ *http.Request, p *process) error {
	return writeJSON(w, http.StatusOK, p.describe())
}

func (s *Session) deleteProcess(w http.ResponseWriter, r *http.Request, p *process) error {
	p.kill()
	s.processes.forget(p)
	select {
	case <-p.done:
	case <-r.Context().Done():
	}
	return noContent(w, r.Context().Err())
}

func signalProcess(w http.ResponseWriter, r *http.Request, p *process) error {
	name, err := api.ParseBody(w, r, schemas.MaxTaskBytes, parseSignal)
	if err != nil {
		return err
	}
	return noContent(w, p.signal(r.Context(), name))
}

func parseSignal(body []byte) (string, error) {
	var request struct{ Signal any }
	if json.Unmarshal(body, &request) != nil || request.Signal == nil {
		return "", errors.New(`the body is JSON such as {"signal": "TERM"}`)
	}
	return fmt.Sprint(request.Signal), nil
}

// signal takes a number, or a name with or without its SIG.
func (p *process) signal(ctx context.Context, name string) error {
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG"))
	if number, err := strconv.Atoi(name); err == nil {
		signal = syscall.Signal(number)
	}
	if signal < 1 || signal > 64 {
		return refusef(http.StatusUnprocessableEntity, "signal: %q is neither a name such as TERM nor a number from 1 to 64", name)
	}
	return p.Signal(ctx, signal)
}
