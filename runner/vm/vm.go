// Package vm is one running VM as a Go API:
//
//   - processes: [VM.Run] streams a command's output, [VM.Exec] collects it, and [VM.Spawn]
//     keeps it for whoever attaches later
//   - files: [VM.Open], [VM.OpenTar], [VM.PutFile], [VM.PutFolder], [VM.Edit] and [VM.Remove];
//     and as a user would handle them, [VM.Describe], [VM.Overwrite], [VM.MakeFolder], [VM.Move] and [VM.Watch]
//   - ports: [VM.Dial]
//   - the changed files that a checkpoint stores: [VM.Changes] and [VM.LiveChanges]
//   - memory that grows: [VM.AwaitUse], [VM.Grow] and [VM.EndGrowth]
//   - what a task's program asks for: [VM.Requests], [VM.Request] and [VM.Answer]
//   - snapshots: [VM.Capture], and on any host [Restore] and then [VM.Adopt] or [VM.AdoptBackground]
//
// If the control connection breaks, the VM connects again. Processes run on and lose no
// output. Other calls that were under way fail with [ErrInterrupted].
//
// Nothing that the guest sends is trusted. A VM may be paused for any time, so only the
// caller's own limits end a call: its context, a command's Timeout, or a [Conn]'s deadline.
package vm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/schemas"
)

// exitGrace is how long a machine that takes no new control connection may take to
// end. Destroying it sooner would hide the cause, such as a host OOM kill.
const exitGrace = 10 * time.Second

// VM is a configured VM. Its methods are safe for concurrent use.
type VM struct {
	config  Config
	machine driver.Machine
	network *network.Stack
	control atomic.Pointer[connection]
	// slots bounds the processes and transfers, and connections those to ports.
	slots, connections chan struct{}

	grant       atomic.Int64
	lastProcess atomic.Uint64
	// clockBehind is set until a command has brought the time. That in the set-up has waited for the machine.
	clockBehind atomic.Bool
	running     runningTable
	background  backgroundTable
	// editing has a value during an edit. Of two at once, only the last would hold.
	editing chan struct{}
	pausing sync.Mutex
	pauses  int

	// life ends as soon as the VM is unusable, with the reason as its cause.
	life context.Context
	end  context.CancelCauseFunc
	// gone is closed once the machine is destroyed and the last two fields are set.
	gone     chan struct{}
	lost     *LostError
	closeErr error
}

// errClosed is why the life of a VM ends when Close ends it.
var errClosed = errors.New("VM closed")

// Start boots a VM and makes it ready to run commands. Its files are read and queued while the
// machine starts. The context bounds the start alone. A failed start leaves nothing behind.
func Start(ctx context.Context, drv driver.Driver, config Config) (*VM, error) {
	client, early, err := proto.NewEarlyClient()
	if err != nil {
		return nil, err
	}
	v := newVM(config, newConnection(client))
	v.clockBehind.Store(true)
	sending, abandon := context.WithCancel(ctx)
	defer abandon()
	wait := v.beginSetUp(sending)

	spec := config.hardware()
	spec.Setup, spec.Early = new(config.setup().Prepared()), early
	machine, err := drv.Start(ctx, spec)
	if err == nil {
		err = v.takeOver(machine)
	}
	if err != nil {
		abandon()
		_, _ = client.Close(), wait() // They have no guest, and err says why.
		return nil, fmt.Errorf("start VM: %w", err)
	}
	early.Attach(machine.Control())
	return v.awaitSetUp(ctx, wait)
}

func newVM(config Config, control *connection) *VM {
	v := &VM{
		config: config, slots: make(chan struct{}, maxSlots), connections: make(chan struct{}, maxConnections),
		editing: make(chan struct{}, 1), gone: make(chan struct{}),
	}
	v.control.Store(control)
	v.grant.Store(config.grant())
	v.life, v.end = context.WithCancelCause(context.Background())
	return v
}

// takeOver gives the VM its machine, or destroys that.
func (v *VM) takeOver(machine driver.Machine) (err error) {
	v.machine = machine
	if v.network, err = network.Start(machine.Link(), v.config.Network); err != nil {
		return errors.Join(fmt.Errorf("start its network: %w", err), machine.Destroy())
	}
	go v.supervise()
	return nil
}

// awaitSetUp returns the VM once setUp has readied it, and closes it if that fails.
func (v *VM) awaitSetUp(ctx context.Context, setUp func() error) (*VM, error) {
	// Ending the VM is what fails a set-up that is blocked on it.
	stop := context.AfterFunc(ctx, func() { v.end(errClosed) })
	err := setUp()
	if !stop() {
		err = fmt.Errorf("set up VM: %w", ctx.Err())
	}
	if err != nil {
		return nil, errors.Join(asSetupError(err), v.Close())
	}
	return v, nil
}

// supervise takes the VM apart when any part of it ends.
func (v *VM) supervise() {
	defer close(v.gone)
	var exit driver.Exit
	exited := make(chan struct{})
	var watchers sync.WaitGroup
	watchers.Go(func() { v.end(v.stayConnected()) })
	watchers.Go(func() {
		exit = v.machine.Wait()
		close(exited)
		v.end(nil)
	})

	<-v.life.Done()
	cause := context.Cause(v.life)
	if errors.Is(cause, proto.ErrBroken) {
		select {
		case <-exited:
		case <-time.After(exitGrace):
		}
	}
	v.closeErr = errors.Join(v.machine.Destroy(), v.network.Close())
	watchers.Wait()

	blamed := errors.Is(cause, proto.ErrViolation) || (exit.Cause == driver.Destroyed && errors.Is(cause, proto.ErrBroken))
	if blamed && exit.Cause != driver.HostOOM {
		exit.Cause, exit.Detail = driver.Crashed, cause.Error()
	}
	v.lost = &LostError{exit}
}

// Done is closed once the VM is gone.
func (v *VM) Done() <-chan struct{} { return v.gone }

// Err waits for Done, and returns a [*LostError].
func (v *VM) Err() error {
	<-v.gone
	return v.lost
}

// Terminate sends SIGTERM to every process in the guest, and waits for their end. Called again, it only waits.
func (v *VM) Terminate(ctx context.Context) error { return v.request(ctx, proto.KindTerminate, nil) }

// SetNetwork replaces the rules of the VM's network. Connections that they do not allow are reset.
func (v *VM) SetNetwork(rules []schemas.NetRule) { v.network.SetRules(rules) }

// Traffic is what the guest has sent and received. It can be asked after Close.
func (v *VM) Traffic() schemas.Traffic { return v.network.Traffic() }

// Load asks the guest what its commands use.
func (v *VM) Load(ctx context.Context) (proto.Load, error) {
	return askOne[proto.Load](ctx, v, proto.KindMeasure, nil, proto.KindLoad)
}

// Footprint is the host's memory that the VM holds, and that cannot be reclaimed.
func (v *VM) Footprint() int64 { return v.machine.Footprint() }

// Pause stops the VM and its network, until each Pause has had its Resume.
func (v *VM) Pause() error {
	v.pausing.Lock()
	defer v.pausing.Unlock()
	if v.pauses++; v.pauses > 1 {
		return nil
	}
	v.network.Pause()
	return v.machine.Pause()
}

// Resume undoes one Pause.
func (v *VM) Resume() error {
	v.pausing.Lock()
	defer v.pausing.Unlock()
	if v.pauses = max(v.pauses-1, 0); v.pauses > 0 {
		return nil
	}
	v.network.Resume()
	return v.machine.Resume()
}

// Close destroys the VM, paused or not, and returns once all that it held on
// the host is gone. Calls under way fail with a [*LostError]. It can be repeated.
func (v *VM) Close() error {
	v.end(errClosed)
	<-v.gone
	v.background.close()
	return v.closeErr
}
