package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

const maxSignal = 64

// Exit is how a command ended.
type Exit struct {
	// Code is the exit status, or 128 plus the number of the fatal signal.
	Code int
	// OOM says that the guest's kernel ended the command for lack of memory.
	OOM bool
	// TimedOut says that it ran into its Timeout.
	TimedOut bool
	// PeakMemory is the most anonymous and shared memory that it held, in bytes.
	PeakMemory int64
}

// Process is a command that has started. It outlives control connections.
type Process struct {
	// Args is what the command came to, with the image's entrypoint and command.
	Args      []string
	StartedAt time.Time

	vm      *VM
	id      proto.ProcessID
	channel *proto.Channel
	input   input
	// deadline is zero if it has no timeout.
	deadline time.Time
	timedOut atomic.Bool
	// pid is set before hasPID is closed.
	pid    atomic.Int64
	hasPID chan struct{}

	// done is closed once exit and err are set.
	done chan struct{}
	exit Exit
	err  error
}

// Run starts a command. The context bounds the start alone.
func (v *VM) Run(ctx context.Context, cmd Command) (*Process, error) {
	state := ProcessState{
		ID: proto.ProcessID(v.lastProcess.Add(1)), Args: commandLine(v.config.Image, cmd), StartedAt: time.Now().UTC(), TimeLeft: cmd.Timeout,
		Ready: true, Stdin: cmd.Stdin, EndStdin: len(cmd.Stdin) > 0 && !cmd.OpenStdin && cmd.Terminal == nil,
	}
	if len(state.Args) == 0 {
		return nil, &SetupError{Message: "no command to run: the image has none, so set `command`", Field: "command"}
	}
	defer span.Start(ctx, "spawn")()
	p := v.newProcess(state)
	if err := p.begin(ctx, proto.KindRun, p.request(cmd), cmd, state); err != nil {
		return nil, err
	}
	v.clockBehind.Store(false)
	return p, nil
}

// HasCommand reports whether the image has a command of its own.
func (v *VM) HasCommand() bool { return len(commandLine(v.config.Image, Command{})) > 0 }

// StopSignal is what asks the image's program to end.
func (v *VM) StopSignal() syscall.Signal { return cmp.Or(v.config.stopSignal(), syscall.SIGTERM) }

func (v *VM) newProcess(s ProcessState) *Process {
	p := &Process{Args: s.Args, StartedAt: s.StartedAt, vm: v, id: s.ID, channel: proto.RestoreChannel(s.Channel), done: make(chan struct{}), hasPID: make(chan struct{})}
	p.setPID(s.PID)
	if p.input.init(s); s.TimeLeft > 0 {
		p.deadline = time.Now().Add(s.TimeLeft)
	}
	return p
}

// begin makes the process's first call, and follows it from then on.
func (p *Process) begin(ctx context.Context, kind proto.Kind, request any, cmd Command, from ProcessState) error {
	release, err := p.vm.takeSlot()
	if err != nil {
		return err
	}
	d := newDispatcher(p, cmd)
	d.write(d.stdout, from.Stdout)
	d.write(d.stderr, from.Stderr)
	unlist := p.vm.running.add(d)
	started := make(chan error)
	go func() {
		defer unlist()
		c, err := p.attach(kind, request)
		if err != nil {
			release()
		}
		select {
		case started <- err:
		case <-ctx.Done(): // The caller has left, and wants no process and no word of it.
			d = newDispatcher(p, Command{})
			p.Kill()
		}
		if err == nil {
			d.follow(context.WithoutCancel(ctx), c, release)
		}
	}()
	select {
	case err := <-started:
		return asSetupError(err)
	case <-ctx.Done():
		return fmt.Errorf("start command: %w", ctx.Err())
	}
}

func (p *Process) request(cmd Command) proto.Command {
	config := p.vm.config
	var now time.Time
	if p.vm.clockBehind.Load() {
		now = time.Now().UTC()
	}
	return proto.Command{
		Time:        now,
		ID:          p.id,
		Args:        p.Args,
		Env:         config.environment(cmd),
		User:        cmp.Or(cmd.User, config.user()),
		Workdir:     resolve(cmd.Workdir, config.workdir()),
		OOMGroup:    cmd.OOMGroup,
		WatchMemory: cmd.Hooks.Memory != nil,
		Stdin:       cmd.OpenStdin || len(cmd.Stdin) > 0,
		Terminal:    cmd.Terminal,
		Linger:      cmd.Linger,
		StopSignal:  config.stopSignal(),
		ReportPID:   cmd.reportPID,
	}
}

// attach makes a Run or an Attach call, until one is answered. Both are safe to repeat.
func (p *Process) attach(kind proto.Kind, request any) (*call, error) {
	for {
		c, err := p.vm.open(context.Background(), kind, request)
		if err == nil {
			if err = c.ReceiveDone(); err == nil {
				return c, nil
			}
			err = c.finish(err)
		}
		if !errors.Is(err, ErrInterrupted) {
			return nil, err
		}
	}
}

// errReleased is how the call of a process ends well: the guest has forgotten it.
var errReleased = errors.New("the process was released")

// follow serves the process from its start to its end, and attaches again whenever the
// control connection has broken. It calls release before anyone can learn of the end.
func (d *dispatcher) follow(ctx context.Context, c *call, release func()) {
	p := d.Process
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.vm.life, cancel)()
	context.AfterFunc(ctx, p.channel.Close)
	go p.feed(ctx)
	if !p.deadline.IsZero() {
		defer time.AfterFunc(time.Until(p.deadline), p.timeOut).Stop()
	}

	ended, spoke := false, sync.OnceFunc(span.Start(ctx, "first output"))
	end := func(exit Exit, err error) {
		spoke()
		d.flush()
		release()
		p.exit, p.err, ended = exit, err, true
		close(p.done)
	}
	deliver := func(frame proto.Frame) error {
		if frame.Kind == proto.KindStdout || frame.Kind == proto.KindStderr {
			spoke()
		}
		switch {
		case ended:
			return errReleased
		case d.muted:
			return nil
		case frame.Kind != proto.KindExit:
			return d.deliver(ctx, frame)
		}
		exit, err := d.decodeExit(frame)
		if err == nil {
			end(exit, nil)
		}
		return err
	}
	err := c.finish(p.channel.Carry(c.Stream, deliver))
	for errors.Is(err, ErrInterrupted) {
		if c, err = p.attach(proto.KindAttach, p.id); err == nil {
			err = c.finish(p.channel.Carry(c.Stream, deliver))
		}
	}
	if !ended {
		// Unless the VM is gone already, its guest has lost track of a process.
		p.vm.end(proto.Violationf("attach to a process: %v", err))
		unhold, _ := p.channel.Hold(context.Background()) // a snapshot may be reading the dispatcher
		defer unhold()
		end(Exit{}, p.vm.Err())
	}
}

// setPID keeps the first id that could be a process's.
func (p *Process) setPID(pid int64) {
	if pid > 0 && p.pid.CompareAndSwap(0, pid) {
		close(p.hasPID)
	}
}

func (p *Process) timeOut() {
	p.timedOut.Store(true)
	p.Kill()
}

// Kill sends SIGKILL to all of the command's processes. It does not wait: the guest may be paused.
func (p *Process) Kill() {
	go func() { _ = p.Signal(context.Background(), syscall.SIGKILL) }() // nothing but a context fails it
}

// Signal sends a signal to the command's main process, or SIGKILL to all of its
// processes. With Linger it goes to the main one's process group. It does nothing
// to a command that has ended or is lost.
func (p *Process) Signal(ctx context.Context, signal syscall.Signal) error {
	if signal < 1 || signal > maxSignal {
		return fmt.Errorf("signal command: %d is not a signal", signal)
	}
	return p.send(ctx, func() error { return p.channel.Send(proto.KindSignal, []byte{byte(signal)}) })
}

// Resize sets the size of the command's terminal, if it has one.
func (p *Process) Resize(ctx context.Context, size proto.TerminalSize) error {
	return p.send(ctx, func() error { return p.channel.SendJSON(proto.KindResize, size) })
}

func (*Process) send(ctx context.Context, send func() error) error {
	if err := await(ctx, send); !errors.Is(err, proto.ErrClosed) {
		return err
	}
	return nil
}

// Done is closed once Wait would return at once.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited returns how the command ended. It reports false while that runs, or if it went with the VM.
func (p *Process) Exited() (Exit, bool) {
	select {
	case <-p.done:
		return p.exit, p.err == nil
	default:
		return Exit{}, false
	}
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
