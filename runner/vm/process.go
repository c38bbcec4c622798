package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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
	// ready holds a token while the guest has room for a piece of input.
	ready chan struct{}

	// done is closed once exit and err are set.
	done chan struct{}
	exit Exit
	err  error
}

// CommandLine is what a command comes to, with the image's entrypoint and command.
func (v *VM) CommandLine(cmd Command) []string { return commandLine(v.config.Image, cmd) }

// Run starts a command. The context bounds the start alone.
func (v *VM) Run(ctx context.Context, cmd Command) (*Process, error) {
	request := proto.Command{
		Args:     v.CommandLine(cmd),
		Env:      v.config.environment(cmd),
		User:     cmp.Or(cmd.User, v.config.user()),
		Workdir:  resolve(cmd.Workdir, v.config.workdir()),
		OOMGroup: cmd.OOMGroup,
		Stdin:    cmd.Stdin,
		Terminal: cmd.Terminal,
		Linger:   cmd.Linger,

		WatchMemory: cmd.Hooks.Memory != nil,
	}
	if len(request.Args) == 0 {
		return nil, &SetupError{Message: "no command to run: the image has none, so set `command`"}
	}
	p := &Process{done: make(chan struct{}), ready: make(chan struct{}, 1)}
	p.ready <- struct{}{}
	started := make(chan struct{})
	// The call outlives ctx, unless that ends before the command has started.
	callCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(p.done)
		defer cancel()
		p.err = v.call(callCtx, func(stream *proto.Stream) (err error) {
			if err := start(stream, request); err != nil {
				return err
			}
			p.stream = stream
			close(started)
			p.exit, err = newDispatcher(v, p, cmd).run(callCtx)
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
// processes. With Linger it goes to the main one's process group. It does nothing
// to a command that has ended or is lost.
func (p *Process) Signal(ctx context.Context, signal syscall.Signal) error {
	if signal < 1 || signal > 64 {
		return fmt.Errorf("signal command: %d is not a signal", signal)
	}
	return p.order(ctx, func() error { return p.stream.Send(proto.KindSignal, []byte{byte(signal)}) })
}

// Resize sets the size of the command's terminal, if it has one.
func (p *Process) Resize(ctx context.Context, size proto.Window) error {
	return p.order(ctx, func() error { return p.stream.SendJSON(proto.KindResize, size) })
}

// Write sends input, as fast as the command reads it. Input that the command
// will never read is dropped.
func (p *Process) Write(ctx context.Context, input []byte) error {
	for piece := range slices.Chunk(input, proto.MaxData) {
		select {
		case <-p.ready:
		case <-p.done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
		// With the token taken, the piece has to go, or no Ready would ever come.
		if err := p.order(context.WithoutCancel(ctx), func() error { return p.stream.Send(proto.KindData, piece) }); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends the command's input. What is written after it is dropped.
func (p *Process) CloseInput(ctx context.Context) error {
	return p.order(ctx, func() error { return p.stream.Send(proto.KindEnd, nil) })
}

func (p *Process) order(ctx context.Context, send func() error) error {
	err := await(ctx, send)
	if errors.Is(err, proto.ErrBroken) {
		return nil
	}
	return err
}

// Wait returns once the command's processes are dead or lingering, its output is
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
