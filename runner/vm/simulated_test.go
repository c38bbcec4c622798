package vm_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
	"github.com/rekindle-vm/rekindle/runner/vm"
)

// simulated is a driver of one machine, whose guest is a function.
type simulated struct {
	driver.Driver
	driver.Machine
	host   proto.Conn
	guest  net.Conn
	ending sync.Once
	exit   driver.Exit
	ended  chan struct{}
}

func (m *simulated) Name() string                                               { return "simulated" }
func (m *simulated) Start(context.Context, driver.Spec) (driver.Machine, error) { return m, nil }
func (m *simulated) Reconnect() (proto.Conn, error)                             { <-m.ended; return proto.Conn{}, net.ErrClosed }
func (m *simulated) Control() proto.Conn                                        { return m.host }
func (m *simulated) Link() driver.Link                                          { return m }
func (m *simulated) ReadFrame([]byte) (int, error)                              { <-m.ended; return 0, io.EOF }
func (m *simulated) WriteFrame([]byte) error                                    { return nil }
func (m *simulated) Footprint() int64                                           { return 0 }
func (m *simulated) Pause() error                                               { return nil }
func (m *simulated) Resume() error                                              { return nil }
func (m *simulated) Wait() driver.Exit                                          { <-m.ended; return m.exit }
func (m *simulated) Destroy() error                                             { return m.end(driver.Destroyed) }

func (*simulated) Capture(_ context.Context, opts driver.CaptureOptions) (*driver.Capture, error) {
	return nil, opts.Ready()
}

func (m *simulated) end(cause driver.Cause) error {
	m.ending.Do(func() { m.exit.Cause = cause; close(m.ended) })
	return m.guest.Close()
}

// simulate starts a VM whose guest answers every call but Configure with
// serve, and then holds the call open until the host ends it.
func simulate(t testing.TB, serve func(*simulated, proto.Frame, *proto.Stream) error) *vm.VM {
	m := &simulated{ended: make(chan struct{})}
	handle := func(request proto.Frame, stream *proto.Stream) error {
		err := serve(m, request, stream)
		for err == nil {
			_, err = stream.Receive()
		}
		return err
	}
	handlers := proto.Handlers{proto.KindRun: handle, proto.KindScan: handle, proto.KindAckScan: handle, proto.KindDial: handle}
	host, guest := net.Pipe()
	m.guest = guest
	go func() { _ = handlers.AfterConfigure(func(proto.Config, io.Reader) error { return nil }).Serve(guest) }()
	var err error
	m.host, err = proto.ReadGreeting(host)
	must(t, err)
	box, err := vm.Start(testContext(t), m, vm.Config{Memory: 64 * mib})
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	return box
}

func frame(kind proto.Kind, payload string) proto.Frame {
	return proto.Frame{Kind: kind, Payload: []byte(payload)}
}

func send(stream *proto.Stream, frames ...proto.Frame) error {
	for _, f := range frames {
		if err := stream.Send(f.Kind, f.Payload); err != nil {
			return err
		}
	}
	return nil
}

var accepted = frame(proto.KindDone, "")

// finish runs a command whose checkpoints never complete.
func finish(t testing.TB, box *vm.VM) (vm.Exit, error) {
	cmd := script("true")
	cmd.Hooks.Checkpoint = func(ctx context.Context, _ []byte) error { <-ctx.Done(); return ctx.Err() }
	process, err := box.Run(testContext(t), cmd)
	if err != nil {
		return vm.Exit{}, err
	}
	return process.Wait(testContext(t))
}

func wantLost(t *testing.T, err error, cause driver.Cause) {
	t.Helper()
	if lost, ok := errors.AsType[*vm.LostError](err); !ok || lost.Cause != cause {
		t.Errorf("got %v, want a LostError with cause %q", err, cause)
	}
}

func TestGuestThatBreaksTheProtocolIsLost(t *testing.T) {
	before := goleak.IgnoreCurrent()
	for name, frames := range map[string][]proto.Frame{
		"request":                   {frame(proto.KindRun, "{}")},
		"stray data":                {frame(proto.KindData, "x")},
		"malformed progress":        {frame(proto.KindProgress, "{")},
		"negative progress":         {frame(proto.KindProgress, `{"done": -1}`)},
		"long message":              {frame(proto.KindProgress, `{"message": "`+strings.Repeat("x", 2000)+`"}`)},
		"result that is not JSON":   {frame(proto.KindResult, "done")},
		"two checkpoints at once":   {frame(proto.KindCheckpoint, "1"), frame(proto.KindCheckpoint, "2")},
		"exit in a checkpoint":      {frame(proto.KindCheckpoint, "1"), frame(proto.KindExit, "{}")},
		"acknowledges nothing sent": {frame(proto.KindAck, "\x00\x00\x00\x00\x00\x00\x00\x09")},
		"skips output":              {frame(proto.KindOffset, "\x00\x00\x00\x00\x00\x00\x00\x09"), frame(proto.KindStdout, "x")},
		"impossible exit code":      {frame(proto.KindExit, `{"Code": 256}`)},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := finish(t, simulate(t, func(_ *simulated, _ proto.Frame, stream *proto.Stream) error {
				return send(stream, append([]proto.Frame{accepted}, frames...)...)
			}))
			wantLost(t, err, driver.Crashed)
		})
	}
	t.Run("garbage", func(t *testing.T) {
		_, err := finish(t, simulate(t, func(m *simulated, _ proto.Frame, _ *proto.Stream) error {
			_, err := io.WriteString(m.guest, "this is no yamux frame")
			return err
		}))
		wantLost(t, err, driver.Crashed)
	})
	goleak.VerifyNone(t, before)
}

func TestLossKeepsTheMachinesCause(t *testing.T) {
	_, err := finish(t, simulate(t, func(m *simulated, _ proto.Frame, stream *proto.Stream) error {
		return errors.Join(send(stream, accepted, frame(proto.KindCheckpoint, "1")), m.guest.Close(), m.end(driver.HostOOM))
	}))
	wantLost(t, err, driver.HostOOM)
}

func TestGuestsClaimsAreTamed(t *testing.T) {
	_, err := finish(t, simulate(t, func(*simulated, proto.Frame, *proto.Stream) error {
		return &proto.Error{Message: "a\x1b[2J\nb", Permanent: true, ExitCode: -5}
	}))
	wantSetupError(t, err, 0, "a [2J b")

	exit, err := finish(t, simulate(t, func(_ *simulated, _ proto.Frame, stream *proto.Stream) error {
		return send(stream, accepted, frame(proto.KindExit, `{"PeakMemory": 9000000000000}`))
	}))
	if err != nil || exit.PeakMemory != 64*mib {
		t.Errorf("got %+v, %v; want the peak cut to the limit", exit, err)
	}
}

func TestContextEndsACallToASilentGuest(t *testing.T) {
	ctx, cancel := context.WithCancel(testContext(t))
	box := simulate(t, func(_ *simulated, request proto.Frame, stream *proto.Stream) error {
		if request.Kind == proto.KindScan {
			cancel()
			return nil
		}
		return stream.SendDone(nil)
	})
	if err := box.Changes(ctx, io.Discard); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	must(t, box.AckChanges(testContext(t)))
}

func TestContextEndsADialWhileTheConnectionIsDown(t *testing.T) {
	box := simulate(t, func(m *simulated, _ proto.Frame, _ *proto.Stream) error { return m.guest.Close() })
	for range 2 { // the first breaks the connection
		ctx, cancel := context.WithTimeout(testContext(t), 50*time.Millisecond)
		defer cancel()
		if _, err := box.Dial(ctx, 80); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the context's error", err)
		}
	}
}

func TestCommandsUpToTheLimitAllRun(t *testing.T) {
	box, err := vm.Start(testContext(t), sim.New(func(*sim.Guest) int { return 0 }), vm.Config{RootDisk: "any", VCPUs: 1, Disk: mib, Memory: 64 * mib})
	must(t, err)
	var callers sync.WaitGroup
	for range 48 {
		callers.Go(func() {
			for range 20 {
				if _, err := box.Exec(testContext(t), script("true")); err != nil {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	must(t, box.Close())
}

func TestACallThatTheGreetingLacksIsUnsupported(t *testing.T) {
	box := simulate(t, func(_ *simulated, _ proto.Frame, stream *proto.Stream) error { return stream.SendDone(nil) })
	if err := box.Terminate(testContext(t)); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
	must(t, box.AckChanges(testContext(t)))
}

// FuzzEvents lets a guest send any one frame before it exits.
func FuzzEvents(f *testing.F) {
	f.Add(byte(proto.KindStdout), "hello")
	f.Add(byte(proto.KindProgress), `{"done": 1, "total": 2, "message": "\ud800"}`)
	f.Add(byte(proto.KindResult), `[[[]]]`)
	f.Add(byte(proto.KindCheckpoint), "")
	f.Add(byte(proto.KindExit), `{"Code": -1, "PeakMemory": -1}`)
	f.Fuzz(func(t *testing.T, kind byte, payload string) {
		exit, err := finish(t, simulate(t, func(_ *simulated, _ proto.Frame, stream *proto.Stream) error {
			return send(stream, accepted, frame(proto.Kind(kind), payload), frame(proto.KindExit, "{}"))
		}))
		if _, lost := errors.AsType[*vm.LostError](err); err != nil && !lost {
			t.Errorf("got %v, want an exit or a LostError", err)
		}
		if exit.Code < 0 || exit.Code > 255 || exit.PeakMemory < 0 || exit.PeakMemory > 64*mib {
			t.Errorf("got %+v", exit)
		}
	})
}

func TestACaptureCanBeGivenUpWhileAGuestDragsOutItsCheckpoint(t *testing.T) {
	box := simulate(t, func(_ *simulated, _ proto.Frame, stream *proto.Stream) error {
		return send(stream, accepted, frame(proto.KindCheckpoint, "1"))
	})
	cmd, begun := script("true"), make(chan struct{})
	cmd.Hooks.Checkpoint = func(ctx context.Context, _ []byte) error { close(begun); <-ctx.Done(); return ctx.Err() }
	_, err := box.Run(testContext(t), cmd)
	must(t, err)
	<-begun
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := box.Capture(ctx, vm.CaptureOptions{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("it gave %v", err)
	}
}
