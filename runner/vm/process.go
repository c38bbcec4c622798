package vm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/time/rate"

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

// How many frames a second a command may send. A faster one is made to wait.
const (
	outputRate = 5000
	eventRate  = 200
)

// dispatcher carries the frames of a running command to its writers and hooks.
type dispatcher struct {
	Command
	vm             *VM
	stream         *proto.Stream
	ready          chan<- struct{}
	output, events *rate.Limiter

	// asked is true from a checkpoint or a result until its hook has returned.
	asked     atomic.Bool
	answering sync.WaitGroup
}

func newDispatcher(v *VM, p *Process, cmd Command) *dispatcher {
	return &dispatcher{
		Command: cmd, vm: v, stream: p.stream, ready: p.ready,
		output: rate.NewLimiter(outputRate, outputRate),
		events: rate.NewLimiter(eventRate, eventRate),
	}
}

// run returns at the command's exit, with no hook still running.
func (d *dispatcher) run(ctx context.Context) (Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.vm.life, cancel)()
	defer d.answering.Wait()
	for {
		frame, err := d.stream.Receive()
		if err == nil && frame.Kind == proto.KindExit {
			return d.exit(frame)
		}
		if err == nil {
			err = d.deliver(ctx, frame)
		}
		if err != nil {
			if ctx.Err() == nil {
				// A hook may be waiting for the guest, and is waited for in turn.
				d.vm.end(err)
			}
			return Exit{}, err
		}
	}
}

func (d *dispatcher) deliver(ctx context.Context, frame proto.Frame) error {
	switch frame.Kind {
	case proto.KindStdout:
		d.write(d.Stdout, frame.Payload)
		return nil
	case proto.KindStderr:
		d.write(d.Stderr, frame.Payload)
		return nil
	case proto.KindReady:
		select {
		case d.ready <- struct{}{}:
			return nil
		default:
			return frame.Unexpected()
		}
	}
	time.Sleep(d.events.Reserve().Delay())
	switch frame.Kind {
	case proto.KindProgress:
		return d.progress(frame)
	case proto.KindMemory:
		return d.memory(frame)
	case proto.KindChildOOM:
		if d.Hooks.ChildOOM != nil {
			d.Hooks.ChildOOM()
		}
		return nil
	case proto.KindCheckpoint:
		// Never nil, which would mean no checkpoint.
		state := append([]byte{}, frame.Payload...)
		return d.answer(func() error { return d.checkpoint(ctx, state) })
	case proto.KindResult:
		if !json.Valid(frame.Payload) || !utf8.Valid(frame.Payload) {
			return proto.Violationf("the result is not JSON")
		}
		result := bytes.Clone(frame.Payload)
		return d.answer(func() error { return d.result(result) })
	}
	return frame.Unexpected()
}

func (d *dispatcher) write(w io.Writer, output []byte) {
	time.Sleep(d.output.Reserve().Delay())
	if w != nil && len(output) > 0 {
		_, _ = w.Write(output) // See Command.Stdout.
	}
}

func (d *dispatcher) progress(frame proto.Frame) error {
	var p proto.Progress
	if err := frame.Decode(&p); err != nil {
		return err
	}
	if p.Done < 0 || p.Total < 0 || len(p.Message) > proto.MaxMessage {
		return proto.Violationf("progress out of bounds")
	}
	if d.Hooks.Progress != nil {
		d.Hooks.Progress(p.Done, p.Total, p.Message)
	}
	return nil
}

func (d *dispatcher) memory(frame proto.Frame) error {
	var held int64
	err := frame.Decode(&held)
	if err == nil && d.Hooks.Memory != nil {
		d.Hooks.Memory(max(0, min(held, d.vm.config.Memory)))
	}
	return err
}

// answer runs a hook while the output flows on, and sends the guest its outcome.
func (d *dispatcher) answer(hook func() error) error {
	if d.asked.Swap(true) {
		return proto.Violationf("a second request before the first was answered")
	}
	// If the guest does not read its answers, they must not pile up.
	d.answering.Wait()
	d.answering.Go(func() {
		outcome := hook()
		d.asked.Store(false)
		_ = d.stream.SendDone(outcome) // A broken stream fails run's Receive too.
	})
	return nil
}

func (d *dispatcher) checkpoint(ctx context.Context, state []byte) error {
	if d.Hooks.Checkpoint == nil {
		return errors.New("this command cannot make checkpoints")
	}
	return d.Hooks.Checkpoint(ctx, state)
}

func (d *dispatcher) result(result []byte) error {
	if d.Hooks.Result == nil {
		return errors.New("this command cannot have a result")
	}
	return d.Hooks.Result(result)
}

func (d *dispatcher) exit(frame proto.Frame) (Exit, error) {
	var exit proto.Exit
	err := frame.Decode(&exit)
	if err == nil && (exit.Code < 0 || exit.Code > 255 || d.asked.Load()) {
		err = proto.Violationf("impossible exit with code %d", exit.Code)
	}
	if err != nil {
		d.vm.end(err)
		return Exit{}, err
	}
	exit.PeakMemory = max(0, min(exit.PeakMemory, d.vm.config.Memory))
	return Exit(exit), nil
}
