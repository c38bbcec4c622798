package sim

import (
	"context"
	"errors"
	"strings"
	"sync"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// process is a running Program, as its guest's init sees it.
type process struct {
	stream *proto.Stream
	// life ends when the command does, with an exited as its cause, or when its machine does.
	life context.Context
	end  context.CancelCauseFunc

	terminated chan struct{}
	// turn is held from a checkpoint or a result until the host's answer.
	turn    sync.Mutex
	answers chan error
}

// exited is the cause of the end of a process's life.
type exited proto.Exit

func (exited) Error() string { return "the command has ended" }

func signalled(signal syscall.Signal) exited { return exited{Code: 128 + int(signal)} }

// run serves a Run call from the start of the program to its exit.
func (t *task) run(m *Machine, request proto.Frame, stream *proto.Stream) error {
	var cmd proto.Command
	if err := request.Decode(&cmd); err != nil {
		return err
	}
	if err := stream.SendDone(nil); err != nil {
		return err
	}
	p := &process{stream: stream, terminated: make(chan struct{}), answers: make(chan error, 1)}
	p.life, p.end = context.WithCancelCause(m.life)
	g := t.newGuest(m, p, cmd)
	go p.obey()
	go func() {
		g.Do(func() {})
		p.end(exited{Code: m.driver.program(g) & 0xff})
	}()

	<-p.life.Done()
	exit, ok := errors.AsType[exited](context.Cause(p.life))
	if !ok {
		return stream.Close()
	}
	p.turn.Lock()
	defer p.turn.Unlock()
	return errors.Join(stream.SendJSON(proto.KindExit, proto.Exit(exit)), stream.Close())
}

func (t *task) newGuest(m *Machine, p *process, cmd proto.Command) *Guest {
	g := &Guest{
		Args: cmd.Args, Env: map[string]string{}, Memory: t.config.Memory, Input: t.config.Input, State: t.config.State,
		machine: m, process: p, files: t.files, workdir: cmd.Workdir,
	}
	g.Stdout, g.Stderr = output{g, proto.KindStdout}, output{g, proto.KindStderr}
	for _, entry := range cmd.Env {
		name, value, _ := strings.Cut(entry, "=")
		g.Env[name] = value
	}
	return g
}

// obey carries out what the host sends, and kills the program when the call ends.
func (p *process) obey() {
	defer close(p.answers)
	defer p.end(signalled(syscall.SIGKILL))
	terminate := sync.OnceFunc(func() { close(p.terminated) })
	for {
		switch frame, err := p.stream.Receive(); {
		case err != nil:
			return
		case frame.Kind != proto.KindSignal || len(frame.Payload) != 1:
			p.answers <- frame.Outcome()
		case syscall.Signal(frame.Payload[0]) == syscall.SIGTERM:
			terminate()
		default:
			p.end(signalled(syscall.Signal(frame.Payload[0])))
		}
	}
}

// ask sends a checkpoint or a result, and returns the host's answer.
func (p *process) ask(kind proto.Kind, document []byte) error {
	p.turn.Lock()
	defer p.turn.Unlock()
	if err := p.life.Err(); err != nil {
		return err
	}
	if err := p.stream.Send(kind, document); err != nil {
		return err
	}
	if outcome, ok := <-p.answers; ok {
		return outcome
	}
	return errors.New("the runner has gone")
}
