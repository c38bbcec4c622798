package sandbox

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Exit is how a command ended.
type Exit struct {
	// Code is the exit status, or 128 plus the number of the fatal signal.
	Code int
	// OOM says that the guest's kernel ended the command for lack of memory.
	OOM bool
	// PeakMemory is the most anonymous and shared memory that it held, in bytes.
	PeakMemory int64
}

// Process is a command that has started.
type Process struct {
	stream *proto.Stream

	// done is closed once exit and err are set.
	done chan struct{}
	exit Exit
	err  error
}

// Run starts a command. The context bounds the start alone.
func (s *Sandbox) Run(ctx context.Context, cmd Command) (*Process, error) {
	request := proto.Command{
		Args:     commandLine(s.config.Image, cmd),
		Env:      s.config.environment(),
		User:     s.config.user(),
		Workdir:  s.config.workdir(),
		OOMGroup: cmd.OOMGroup,
	}
	if len(request.Args) == 0 {
		return nil, &SetupError{Message: "no command to run: the image has none, so set `command`"}
	}
	p := &Process{done: make(chan struct{})}
	started := make(chan struct{})
	// The call outlives ctx, unless that ends before the command has started.
	callCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(p.done)
		defer cancel()
		p.err = s.call(callCtx, func(stream *proto.Stream) (err error) {
			if err := start(stream, request); err != nil {
				return err
			}
			p.stream = stream
			close(started)
			p.exit, err = newRelay(s, stream, cmd).run(callCtx)
			return err
		})
	}()

	select {
	case <-ctx.Done():
		cancel()
		return nil, fmt.Errorf("start command: %w", ctx.Err())
	case <-started:
	case <-p.done:
	}
	if p.stream == nil {
		return nil, asSetupError(p.err)
	}
	return p, nil
}

func start(stream *proto.Stream, request proto.Command) error {
	if err := stream.SendJSON(proto.KindRun, request); err != nil {
		return err
	}
	return stream.ReceiveDone()
}

// Signal sends a signal to the command's main process, or SIGKILL to all of its
// processes. It does nothing to a command that has ended or is lost.
func (p *Process) Signal(ctx context.Context, signal syscall.Signal) error {
	if signal < 1 || signal > 64 {
		return fmt.Errorf("signal command: %d is not a signal", signal)
	}
	err := await(ctx, func() error { return p.stream.Send(proto.KindSignal, []byte{byte(signal)}) })
	if errors.Is(err, proto.ErrBroken) {
		return nil
	}
	return err
}

// Wait returns once all of the command's processes are dead, its output is
// written and its hooks have returned. If the VM dies first, or the guest
// breaks the protocol, the error is a [*LostError]. It can be repeated.
func (p *Process) Wait(ctx context.Context) (Exit, error) {
	select {
	case <-p.done:
		return p.exit, p.err
	case <-ctx.Done():
		return Exit{}, ctx.Err()
	}
}
