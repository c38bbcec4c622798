// Package vm is one running VM as the runner uses it: its network, its
// commands and its changed files. Nothing that the guest sends is trusted.
//
// No timer in here ends a call, since a VM may be paused for any time. Callers
// bound calls by their contexts.
package vm

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/network"
)

// exitGrace is how long a machine whose control stream has ended may take to
// end too. Destroying it sooner would hide the cause, such as a host OOM kill.
const exitGrace = 10 * time.Second

// VM is a configured VM. Its methods are safe for concurrent use.
type VM struct {
	config  Config
	machine driver.Machine
	network *network.Stack
	client  *proto.Client

	// life ends as soon as the VM is unusable, with the reason as its cause.
	life context.Context
	end  context.CancelCauseFunc
	// gone is closed once the machine is destroyed and the last two fields are set.
	gone     chan struct{}
	lost     *LostError
	closeErr error
}

// errClosed is why the life of a VM ends when its owner ends it.
var errClosed = errors.New("VM closed")

// Start boots a VM and makes it ready to run commands. The context bounds the
// start alone. A failed start leaves nothing behind.
func Start(ctx context.Context, drv driver.Driver, config Config) (*VM, error) {
	machine, err := drv.Start(ctx, driver.Spec{
		RootDisk: config.RootDisk, Disk: config.Disk, VCPUs: config.VCPUs, Memory: config.Memory,
	})
	if err != nil {
		return nil, fmt.Errorf("start VM: %w", err)
	}
	v, err := attach(machine, config)
	if err != nil {
		return nil, errors.Join(err, machine.Destroy())
	}
	// Ending the VM is what fails a set-up that is blocked on it.
	stop := context.AfterFunc(ctx, func() { v.end(errClosed) })
	err = v.setUp()
	if !stop() {
		err = fmt.Errorf("set up VM: %w", ctx.Err())
	}
	if err != nil {
		return nil, errors.Join(asSetupError(err), v.Close())
	}
	return v, nil
}

func attach(machine driver.Machine, config Config) (*VM, error) {
	stack, err := network.Start(machine.Link(), config.Network)
	if err != nil {
		return nil, fmt.Errorf("start VM's network: %w", err)
	}
	client, err := proto.NewClient(machine.Control())
	if err != nil {
		return nil, errors.Join(err, machine.Destroy(), stack.Close())
	}
	v := &VM{config: config, machine: machine, network: stack, client: client, gone: make(chan struct{})}
	v.life, v.end = context.WithCancelCause(context.Background())
	go v.supervise()
	return v, nil
}

// supervise takes the VM apart when any part of it ends.
func (v *VM) supervise() {
	defer close(v.gone)
	var exit driver.Exit
	exited := make(chan struct{})
	var watchers sync.WaitGroup
	violation := make(chan error, 1)
	watchers.Go(func() {
		err := v.client.Wait()
		if errors.Is(err, proto.ErrViolation) {
			violation <- err
		}
		v.end(err)
	})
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
		case cause = <-violation: // A call saw its effect first.
		case <-time.After(exitGrace):
		}
	}
	v.closeErr = errors.Join(v.machine.Destroy(), v.client.Close(), v.network.Close())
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

// Terminate sends SIGTERM to every process in the guest, and waits for their end.
func (v *VM) Terminate(ctx context.Context) error { return v.request(ctx, proto.KindTerminate) }

// Pause stops the VM and its network until Resume.
func (v *VM) Pause() error {
	v.network.Pause()
	return v.machine.Pause()
}

// Resume continues a paused VM.
func (v *VM) Resume() error {
	v.network.Resume()
	return v.machine.Resume()
}

// Close destroys the VM, paused or not, and returns once all that it held on
// the host is gone. Calls under way fail with a [*LostError]. It can be repeated.
func (v *VM) Close() error {
	v.end(errClosed)
	<-v.gone
	return v.closeErr
}

// setUp configures the guest and gives it its files. Only the end of the
// VM interrupts it, so the caller's functions never outlive it.
func (v *VM) setUp() error {
	if err := v.call(context.Background(), v.configure); err != nil {
		return err
	}
	for _, file := range v.config.Files {
		write := func(stream *proto.Stream) error { return v.writeFile(stream, file) }
		if err := v.call(context.Background(), write); err != nil {
			return err
		}
	}
	return nil
}

func (v *VM) configure(stream *proto.Stream) error {
	c := v.config
	err := stream.SendJSON(proto.KindConfigure, proto.Config{
		Time:     time.Now().UTC(),
		Entropy:  []byte(rand.Text() + rand.Text() + rand.Text()),
		Hostname: c.hostname(),
		Memory:   c.Memory,
		Persist:  c.Persist,
		Restore:  c.Restore != nil,
		User:     c.user(),
		Workdir:  c.workdir(),
		Input:    c.Input,
		State:    c.State,
	})
	if err != nil {
		return err
	}
	if c.Restore != nil {
		if err := upload(stream, c.Restore); err != nil {
			return fmt.Errorf("restore files: %w", err)
		}
	}
	return stream.ReceiveDone()
}

func (v *VM) writeFile(stream *proto.Stream, file File) error {
	err := stream.SendJSON(proto.KindWriteFile, proto.File{
		Path: resolve(file.Path, v.config.workdir()), Blob: file.Blob, SkipPersisted: v.config.KeepExisting,
	})
	if err != nil {
		return err
	}
	return uploadIfAsked(stream, func(w io.Writer) error {
		if err := file.copyTo(w); err != nil {
			return fmt.Errorf("send file %q: %w", file.Path, err)
		}
		return nil
	})
}

// uploadIfAsked ends a call in which the guest may answer without the content.
func uploadIfAsked(stream *proto.Stream, produce func(io.Writer) error) error {
	answer, err := stream.Receive()
	if err != nil {
		return err
	}
	if answer.Kind != proto.KindReady {
		return answer.Outcome()
	}
	if err := upload(stream, produce); err != nil {
		return err
	}
	return stream.ReceiveDone()
}

func (f File) copyTo(w io.Writer) error {
	content, err := f.Open()
	if err != nil {
		return err
	}
	_, err = io.Copy(w, content)
	return errors.Join(err, content.Close())
}

// upload sends what produce writes as a byte stream.
func upload(stream *proto.Stream, produce func(io.Writer) error) error {
	w := bufio.NewWriterSize(stream.Writer(proto.KindData), proto.MaxData)
	// The writer remembers a broken stream, even if produce has hidden that error.
	if err := errors.Join(produce(w), w.Flush()); err != nil {
		return err
	}
	return stream.Send(proto.KindEnd, nil)
}

// SetupError says that a task cannot start as it is written.
type SetupError struct {
	Message string
	// ExitCode is 127 for a missing command, 126 for one that cannot be
	// executed, and otherwise 0.
	ExitCode int
}

func (e *SetupError) Error() string { return e.Message }

// LostError says that the VM is gone. One whose guest broke the protocol is
// destroyed, and counts as [driver.Crashed].
type LostError struct{ driver.Exit }

func (e *LostError) Error() string {
	text := "the VM was lost (" + string(e.Cause) + ")"
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return text
}

// asSetupError turns a failure that the guest calls permanent into a SetupError.
func asSetupError(err error) error {
	reported, ok := errors.AsType[*proto.Error](err)
	if !ok || !reported.Permanent {
		return err
	}
	setup := &SetupError{Message: reported.Message}
	if reported.ExitCode == 126 || reported.ExitCode == 127 {
		setup.ExitCode = reported.ExitCode
	}
	return setup
}

// oneLine makes a guest's text fit for a log or a terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, proto.Truncate(text, 2<<10))
}
