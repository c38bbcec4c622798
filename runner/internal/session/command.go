package session

import (
	"context"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

func readExec(w http.ResponseWriter, r *http.Request) (schemas.Exec, error) {
	return api.ParseBody(w, r, schemas.MaxTaskBytes, schemas.ParseExec)
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	return api.ParseBody(w, r, schemas.MaxTaskBytes, func(body []byte) ([]byte, error) { return body, nil })
}

func writeJSON(w http.ResponseWriter, status int, v any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // the caller has left
	return nil
}

// commandOf is as with `docker exec`: the image's entrypoint plays no part.
func commandOf(e schemas.Exec) vm.Command {
	return vm.Command{
		Entrypoint: []string{}, Args: e.Command, Env: e.Env, User: e.User, Workdir: e.Workdir,
		Stdin: e.Stdin != "" || e.OpenStdin, Terminal: (*proto.Window)(e.Terminal),
		OOMGroup: e.Terminal == nil, // an interactive shell outlives a command that was typed into it
	}
}

// command is a process in the guest.
type command struct {
	*vm.Process
	// done is closed once exit and err are set, and all output is written.
	done chan struct{}
	exit schemas.Exit
	err  error
}

// launch starts a command, and kills it after the timeout unless that is zero.
func (s *Session) launch(ctx context.Context, cmd vm.Command, timeout time.Duration) (*command, error) {
	leave, err := s.occupy()
	if err != nil {
		return nil, err
	}
	stdout, stderr := s.cfg.Mask.Writer(cmd.Stdout), s.cfg.Mask.Writer(cmd.Stderr)
	cmd.Stdout, cmd.Stderr, cmd.Hooks, cmd.Linger = stdout, stderr, s.cfg.Hooks, true
	process, err := s.box.Run(ctx, cmd)
	if err != nil {
		leave()
		return nil, err
	}
	c := &command{Process: process, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		defer leave()
		var timedOut atomic.Bool
		if timeout > 0 {
			defer time.AfterFunc(timeout, func() {
				timedOut.Store(true)
				c.kill()
			}).Stop()
		}
		exit, err := process.Wait(context.Background()) // the VM's end ends it
		_, _ = stdout.Close(), stderr.Close()           // they take any write
		c.exit, c.err = schemas.Exit{ExitCode: exit.Code, OOM: exit.OOM, TimedOut: timedOut.Load()}, err
	}()
	return c, nil
}

// kill does not wait: the guest may be paused.
func (c *command) kill() {
	go func() { _ = c.Signal(context.Background(), syscall.SIGKILL) }() // it fails only with the VM
}

// feed gives a command the input of its request, in the background.
func (s *Session) feed(c *command, e schemas.Exec) {
	go func() {
		if c.Write(s.life, []byte(e.Stdin)) == nil && !e.OpenStdin && e.Terminal == nil {
			_ = c.CloseInput(s.life) // it fails only with the session
		}
	}()
}
