// Package sandbox is one running VM as the runner uses it: its network, its
// commands and its changed files. Nothing that the guest sends is trusted.
//
// No timer in here ends a call, since a VM may be paused for any time. Callers
// bound calls by their contexts.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/network"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// exitGrace is how long a machine whose control stream has ended may take to
// end too. Destroying it sooner would hide the cause, such as a host OOM kill.
const exitGrace = 10 * time.Second

// Sandbox is a configured VM. Its methods are safe for concurrent use.
type Sandbox struct {
	config  Config
	machine vm.Machine
	network *network.Stack
	client  *proto.Client

	// life ends as soon as the sandbox is unusable, with the reason as its cause.
	life context.Context
	end  context.CancelCauseFunc
	// gone is closed once the machine is destroyed and the last two fields are set.
	gone     chan struct{}
	lost     *LostError
	closeErr error
}

// errClosed is why the life of a sandbox ends when its owner ends it.
var errClosed = errors.New("sandbox closed")

// Start boots a VM and makes it ready to run commands. The context bounds the
// start alone. A failed start leaves nothing behind.
func Start(ctx context.Context, driver vm.Driver, config Config) (*Sandbox, error) {
	machine, err := driver.Start(ctx, vm.Spec{
		RootDisk: config.RootDisk, Disk: config.Disk, VCPUs: config.VCPUs, Memory: config.Memory,
	})
	if err != nil {
		return nil, fmt.Errorf("start VM: %w", err)
	}
	s, err := attach(machine, config)
	if err != nil {
		return nil, errors.Join(err, machine.Destroy())
	}
	// Ending the VM is what fails a set-up that is blocked on it.
	stop := context.AfterFunc(ctx, func() { s.end(errClosed) })
	err = s.setUp()
	if !stop() {
		err = fmt.Errorf("set up VM: %w", ctx.Err())
	}
	if err != nil {
		return nil, errors.Join(asSetupError(err), s.Close())
	}
	return s, nil
}

func attach(machine vm.Machine, config Config) (*Sandbox, error) {
	stack, err := network.Start(machine.Link(), config.Network)
	if err != nil {
		return nil, fmt.Errorf("start VM's network: %w", err)
	}
	client, err := proto.NewClient(machine.Control())
	if err != nil {
		return nil, errors.Join(err, machine.Destroy(), stack.Close())
	}
	s := &Sandbox{config: config, machine: machine, network: stack, client: client, gone: make(chan struct{})}
	s.life, s.end = context.WithCancelCause(context.Background())
	go s.supervise()
	return s, nil
}

// supervise takes the sandbox apart when any part of it ends.
func (s *Sandbox) supervise() {
	defer close(s.gone)
	var exit vm.Exit
	exited := make(chan struct{})
	var watchers sync.WaitGroup
	violation := make(chan error, 1)
	watchers.Go(func() {
		err := s.client.Wait()
		if errors.Is(err, proto.ErrViolation) {
			violation <- err
		}
		s.end(err)
	})
	watchers.Go(func() {
		exit = s.machine.Wait()
		close(exited)
		s.end(nil)
	})

	<-s.life.Done()
	cause := context.Cause(s.life)
	if errors.Is(cause, proto.ErrBroken) {
		select {
		case <-exited:
		case cause = <-violation: // A call saw its effect first.
		case <-time.After(exitGrace):
		}
	}
	s.closeErr = errors.Join(s.machine.Destroy(), s.client.Close(), s.network.Close())
	watchers.Wait()

	blamed := errors.Is(cause, proto.ErrViolation) || (exit.Cause == vm.Destroyed && errors.Is(cause, proto.ErrBroken))
	if blamed && exit.Cause != vm.HostOOM {
		exit.Cause, exit.Detail = vm.Crashed, cause.Error()
	}
	s.lost = &LostError{exit}
}

// Done is closed once the VM is gone.
func (s *Sandbox) Done() <-chan struct{} { return s.gone }

// Err waits for Done, and returns a [*LostError].
func (s *Sandbox) Err() error {
	<-s.gone
	return s.lost
}

// Terminate sends SIGTERM to every process in the guest, and waits for their end.
func (s *Sandbox) Terminate(ctx context.Context) error { return s.request(ctx, proto.KindTerminate) }

// Pause stops the VM and its network until Resume.
func (s *Sandbox) Pause() error {
	s.network.Pause()
	return s.machine.Pause()
}

// Resume continues a paused sandbox.
func (s *Sandbox) Resume() error {
	s.network.Resume()
	return s.machine.Resume()
}

// Close destroys the VM, paused or not, and returns once all that it held on
// the host is gone. Calls under way fail with a [*LostError]. It can be repeated.
func (s *Sandbox) Close() error {
	s.end(errClosed)
	<-s.gone
	return s.closeErr
}
