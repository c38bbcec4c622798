package vm

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/internal/scratch"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/network/web"
)

// ErrIdle says that there was nothing to capture, since no command runs.
var ErrIdle = errors.New("no command is running")

// State is all of a snapshot but its pages. It is stored as JSON, so it may only gain fields.
type State struct {
	// Memory is the ceiling that the machine was built for.
	Memory  int64         `json:"memory"`
	Devices []byte        `json:"devices"`
	Network network.State `json:"network"`
	// Authority is the one that the guest trusts, if any.
	Authority *web.Authority `json:"authority,omitempty"`
	// Processes are oldest first.
	Processes   []ProcessState  `json:"processes"`
	LastProcess proto.ProcessID `json:"last_process"`
	// Background is oldest first. Their output is in [Snapshot.Output].
	Background []BackgroundState `json:"background,omitempty"`
}

// ProcessState is the runner's side of a running command.
type ProcessState struct {
	ID        proto.ProcessID    `json:"id"`
	PID       int64              `json:"pid,omitempty"`
	Args      []string           `json:"args"`
	StartedAt time.Time          `json:"started_at"`
	Channel   proto.ChannelState `json:"channel"`
	// Ready says that the guest has room for input.
	Ready bool `json:"ready"`
	// Stdin has yet to be sent, and with EndStdin the input ends after it.
	Stdin    []byte `json:"stdin,omitempty"`
	EndStdin bool   `json:"end_stdin,omitempty"`
	// TimeLeft is zero if it has no timeout.
	TimeLeft time.Duration `json:"time_left,omitempty"`
	// Stdout and Stderr have been received, and are held back because a secret may begin so.
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
}

// CaptureOptions are those of [VM.Capture].
type CaptureOptions struct {
	// Standalone and Last are as for [driver.CaptureOptions].
	Standalone, Last bool
	// IdleWait is how long to wait for a moment with no open connection, which a restore would break.
	IdleWait time.Duration
	// EvenIfIdle is for a VM that outlives its commands. Without it, one that has none gives [ErrIdle].
	EvenIfIdle bool
	// Freeze is for a snapshot that may be restored more than once. No program runs in a copy until that has its own entropy.
	Freeze bool
	// Confirm, if set with Freeze, is called once the programs are frozen. Its error calls the snapshot off.
	Confirm func(context.Context) error
	// Hold, if set, is called once no hook is running, and released once the VM is no longer stopped.
	Hold func(context.Context) (release func(), _ error)
}

// Snapshot is a VM at one moment. Until Continue the VM stands still, and no output or hook comes from it.
type Snapshot struct {
	*driver.Capture
	State State
	// Output is what the background processes have printed. It can be read until Continue or Close.
	Output io.Reader

	vm      *VM
	stopped time.Time
	held    []*dispatcher
	undo    []func()
}

// Capture stops the VM and returns a snapshot of it. The caller goes on to Continue or to
// Close. The context bounds what comes before the stop. One goroutine at a time may call it.
func (v *VM) Capture(ctx context.Context, opts CaptureOptions) (_ *Snapshot, err error) {
	s := &Snapshot{vm: v}
	s.Capture, err = v.machine.Capture(ctx, driver.CaptureOptions{Standalone: opts.Standalone, Last: opts.Last, Ready: func() error { return s.quiesce(ctx, opts) }})
	if err != nil {
		if s.release(); !s.stopped.IsZero() {
			_ = v.recoverFromStop(ctx, v.control.Load()) // the first error says more
		}
		return nil, err
	}
	s.State = State{Memory: v.config.Memory, Devices: s.Devices, Network: v.network.State(), Authority: v.config.Network.Authority, LastProcess: proto.ProcessID(v.lastProcess.Load())}
	for _, d := range s.held {
		s.State.Processes = append(s.State.Processes, d.state())
	}
	v.background.forgetting.Lock()
	s.undo = append(s.undo, v.background.forgetting.Unlock)
	s.State.Background, s.Output = v.background.state()
	return s, nil
}

// quiesce brings the runner's side of the VM to a halt. The network comes last, since the rest can take long.
func (s *Snapshot) quiesce(ctx context.Context, opts CaptureOptions) error {
	v := s.vm
	for _, d := range v.running.all() {
		if err := s.hold(ctx, d.input.sending.Hold, d.channel.Hold, d.answering.Hold); err != nil {
			return err
		}
		if _, exited := d.Exited(); !exited {
			s.held = append(s.held, d)
		}
	}
	if len(s.held) == 0 && !opts.EvenIfIdle {
		return ErrIdle
	}
	if opts.Hold != nil {
		if err := s.hold(ctx, opts.Hold); err != nil {
			return err
		}
	}

	if v.AwaitIdle(ctx, opts.IdleWait); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s.undo, s.stopped = append(s.undo, v.network.Hold()), time.Now()
	if !opts.Freeze {
		return nil
	}
	// A process that is stuck in the kernel is not running either.
	err := v.request(ctx, proto.KindFreeze, nil)
	if _, stuck := errors.AsType[*proto.Error](err); err != nil && !stuck {
		return err
	}
	if opts.Confirm == nil {
		return nil
	}
	return opts.Confirm(ctx)
}

// AwaitIdle reports whether a moment with no open connection has come within the wait.
func (v *VM) AwaitIdle(ctx context.Context, wait time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	v.network.AwaitIdle(ctx)
	return ctx.Err() == nil
}

func (s *Snapshot) hold(ctx context.Context, holds ...func(context.Context) (release func(), _ error)) error {
	for _, hold := range holds {
		release, err := hold(ctx)
		if err != nil {
			return err
		}
		s.undo = append(s.undo, release)
	}
	return nil
}

func (s *Snapshot) release() {
	for _, undo := range s.undo {
		undo()
	}
}

// KeepOutput copies Output, so that it can be read after Continue, and until discard is called.
func (s *Snapshot) KeepOutput() (discard func(), _ error) {
	file, err := scratch.File(s.vm.config.ScratchDir)
	if err != nil {
		return func() {}, err
	}
	size, err := io.Copy(file, s.Output)
	s.Output = io.NewSectionReader(file, 0, size)
	return func() { _ = file.Close() }, err // it has no name, and nothing more is needed of it
}

// Close ends the VM. Whatever its commands had sent is dropped, since a restored VM sends it again.
func (s *Snapshot) Close() {
	for _, d := range s.held {
		d.muted = true
	}
	s.vm.end(errClosed)
	s.release()
}

// Continue lets the VM run on, and says for how long it was stopped. One that will not is destroyed.
func (s *Snapshot) Continue(ctx context.Context) (pause time.Duration, err error) {
	v, old := s.vm, s.vm.control.Load()
	err, pause = v.machine.Continue(), time.Since(s.stopped)
	if s.release(); err != nil {
		v.end(fmt.Errorf("%w: %w", proto.ErrBroken, err))
		return pause, v.Err()
	}
	return pause, v.recoverFromStop(ctx, old)
}

// recoverFromStop follows a capture, which may have reset the guest's end of the connection, has stopped its
// clock, and may have frozen its programs. So it goes on after ctx has ended, which bounds only the wait for it.
func (v *VM) recoverFromStop(ctx context.Context, old *connection) error {
	recovered := make(chan error, 1)
	go func() {
		err := v.replace(v.life, old)
		if err == nil {
			err = v.refresh(v.life)
		}
		recovered <- err
	}()
	select {
	case err := <-recovered:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (v *VM) refresh(ctx context.Context) error {
	return v.request(ctx, proto.KindRefresh, v.freshValues())
}

func (v *VM) freshValues() proto.Refresh {
	return proto.Refresh{Time: time.Now().UTC(), Entropy: []byte(rand.Text() + rand.Text() + rand.Text()), Hostname: v.config.hostname()}
}

// Restore is Start for a VM that goes on from a snapshot. Of the config, it needs what
// concerns the host: the hardware, the grant, the network and the mask. The guest's clock and
// host name are set, its kernel gets fresh entropy, and its connections to the outside are reset.
func Restore(ctx context.Context, drv driver.Driver, config Config, state State, base *driver.Base, pages snapshot.Pages) (*VM, error) {
	config.Memory, config.Network.Restored = state.Memory, state.Network
	config.Grant, config.Network.Authority = min(config.Grant, config.Memory), cmp.Or(state.Authority, config.Network.Authority)
	machine, err := drv.Restore(ctx, config.hardware(), driver.Saved{Devices: state.Devices, Base: base, Pages: pages})
	if err != nil {
		return nil, fmt.Errorf("restore VM: %w", err)
	}
	client, err := proto.NewClient(machine.Control())
	if err != nil {
		return nil, errors.Join(err, machine.Destroy())
	}
	v := newVM(config, newConnection(client))
	if err := v.takeOver(machine); err != nil {
		return nil, errors.Join(fmt.Errorf("restore VM: %w", err), client.Close())
	}
	return v.awaitSetUp(ctx, func() error {
		v.lastProcess.Store(uint64(state.LastProcess))
		err := v.refresh(context.Background())
		if v.network.Reset(v.life, state.Network); err == nil && state.Authority == nil { // a secret may have been bound since
			err = v.writeFiles(context.Background(), config.bundle())
		}
		return err
	})
}

// Adopt takes up a command of a restored VM. Of cmd, it uses the writers and the hooks.
func (v *VM) Adopt(ctx context.Context, state ProcessState, cmd Command) (*Process, error) {
	p := v.newProcess(state)
	if err := p.begin(ctx, proto.KindAttach, p.id, cmd, state); err != nil {
		return nil, err
	}
	return p, nil
}

func (d *dispatcher) state() ProcessState {
	s := ProcessState{
		ID: d.id, PID: d.pid.Load(), Args: d.Args, StartedAt: d.StartedAt, Channel: d.channel.State(),
		Ready: !d.input.full.Load(), Stdin: d.input.stdin, EndStdin: d.input.endStdin,
		Stdout: d.stdout.HeldBack(), Stderr: d.stderr.HeldBack(),
	}
	if !d.deadline.IsZero() {
		s.TimeLeft = max(time.Until(d.deadline), 1)
	}
	return s
}

// runningTable holds the dispatcher of each command that runs.
type runningTable struct {
	mu    sync.Mutex
	items map[proto.ProcessID]*dispatcher
}

func (t *runningTable) add(d *dispatcher) (remove func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.items == nil {
		t.items = map[proto.ProcessID]*dispatcher{}
	}
	t.items[d.id] = d
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.items, d.id)
	}
}

func (t *runningTable) all() (all []*dispatcher) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(t.items)) {
		all = append(all, t.items[id])
	}
	return all
}
