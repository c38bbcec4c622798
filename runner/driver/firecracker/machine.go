package firecracker

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

type machine struct {
	*vmm.Process
	jail    *jail
	control proto.Conn
	regions func() ([]vmm.Region, error)
	// release frees what the machine holds besides its process. It can be repeated.
	release func() error
}

func newMachine(process *vmm.Process, j *jail, spec driver.Spec) *machine {
	m := &machine{Process: process, jail: j}
	m.regions = sync.OnceValues(func() ([]vmm.Region, error) { return findRAM(process, spec.RAM()) })
	m.release = sync.OnceValue(func() error {
		var err error
		if m.control.ReadWriteCloser != nil {
			if err = m.control.Close(); errors.Is(err, net.ErrClosed) {
				err = nil
			}
		}
		return errors.Join(err, j.close())
	})
	return m
}

func (m *machine) Control() proto.Conn { return m.control }

// Reconnect leaves it to the guest to end the last connection.
func (m *machine) Reconnect() (proto.Conn, error) {
	ctx, cancel := m.whileRunning(context.Background())
	defer cancel()
	conn, err := dialGuest(ctx, m.jail.path(vsockSocket))
	if err != nil {
		return proto.Conn{}, err
	}
	return readGreeting(conn, nil)
}

// readGreeting closes the connection if it fails.
func readGreeting(conn net.Conn, early *proto.Early) (proto.Conn, error) {
	control, err := early.ReadGreeting(conn)
	if err != nil {
		return proto.Conn{}, errors.Join(err, conn.Close())
	}
	return control, nil
}

// whileRunning returns a context that also ends with the monitor.
func (m *machine) whileRunning(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-m.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

func (m *machine) Link() driver.Link { return m.jail.link }

func (m *machine) Destroy() error {
	return errors.Join(m.Process.Destroy(), m.release())
}

// bringUp takes a fresh monitor to its guest's greeting. If it fails, the
// process has been destroyed.
func (m *machine) bringUp(ctx context.Context, early *proto.Early, run func(*api) error) error {
	conn, err := m.connect(ctx, run)
	if err != nil {
		return m.Abort(err)
	}
	// Firecracker confines itself as the guest starts, so only now can it be seen. The guest has been sent nothing yet.
	if err := checkSeccomp(m.Pid()); err != nil {
		return m.Abort(errors.Join(err, conn.Close()))
	}
	return m.Step(ctx, func() (err error) {
		m.control, err = readGreeting(conn, early)
		return err
	})
}

// connect has the guest run and dials its init, for as long as the monitor lives.
func (m *machine) connect(ctx context.Context, run func(*api) error) (conn net.Conn, err error) {
	ctx, cancel := m.whileRunning(ctx)
	defer cancel()
	if err = span.Time(ctx, "load", func() error { return m.ask(ctx, run) }); err == nil {
		defer span.Start(ctx, "greeting")()
		conn, err = dialGuest(ctx, m.jail.path(vsockSocket))
	}
	if err != nil && !errors.As(err, new(refusal)) {
		// The monitor is probably on its way out, and its own reason is the better one.
		select {
		case <-ctx.Done():
		case <-time.After(5 * time.Second):
		}
	}
	return conn, err
}

// ask makes requests of the monitor, once it listens.
func (m *machine) ask(ctx context.Context, requests func(*api) error) error {
	api := newAPI(ctx, m.jail.path(apiSocket))
	defer api.close()
	if err := api.awaitSocket(); err != nil {
		return err
	}
	return requests(api)
}
