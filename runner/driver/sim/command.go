package sim

import (
	"context"
	"errors"
	"strings"
	"sync"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/process"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// command is a running Program, as a [process.Process]. It reads no input.
type command struct {
	host *process.Host
	// life ends when the command does, with an exited as its cause, or when its machine does.
	life context.Context
	end  context.CancelCauseFunc

	terminated  chan struct{}
	terminating sync.Once
}

// exited is the cause of the end of a command's life.
type exited proto.Exit

func (exited) Error() string { return "the command has ended" }

func signalled(signal syscall.Signal) exited { return exited{Code: 128 + int(signal)} }

func (a *agent) start(request proto.Command, host *process.Host) (process.Process, error) {
	c := &command{host: host, terminated: make(chan struct{})}
	c.life, c.end = context.WithCancelCause(a.machine.life)
	g := &Guest{
		Args: request.Args, Env: map[string]string{}, Memory: a.config.Grant, Input: a.config.Input, State: a.config.State,
		machine: a.machine, command: c, files: a.files, request: request, Heap: a.restored[request.ID].Heap, awake: make(chan struct{}, 1),
	}
	g.awake <- struct{}{}
	g.timed.Store(a.restored[request.ID].Timed)
	a.guests.Store(request.ID, g)
	g.Stdout, g.Stderr = output{g, proto.KindStdout}, output{g, proto.KindStderr}
	for _, entry := range request.Env {
		name, value, _ := strings.Cut(entry, "=")
		g.Env[name] = value
	}
	go func() {
		g.yield()
		c.end(exited{Code: a.machine.driver.program(g) & 0xff})
	}()
	return c, nil
}

func (c *command) Signal(signal syscall.Signal) {
	if signal == syscall.SIGTERM {
		c.terminating.Do(func() { close(c.terminated) })
	} else {
		c.end(signalled(signal))
	}
}

// Wait has nobody to tell if the machine has ended.
func (c *command) Wait() proto.Exit {
	<-c.life.Done()
	exit, _ := errors.AsType[exited](context.Cause(c.life))
	return proto.Exit(exit)
}

func (*command) Write(p []byte) (int, error) { return len(p), nil }
func (*command) Close() error                { return nil }
func (*command) Resize(proto.TerminalSize)   {}
