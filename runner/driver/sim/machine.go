package sim

import (
	"context"
	"net"
	"sync"

	"github.com/rekindle-vm/rekindle/guest/process"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/request"
	"github.com/rekindle-vm/rekindle/runner/driver"
)

// Machine is a simulated VM. Besides being a [driver.Machine], it can fail on demand.
type Machine struct {
	driver    *Driver
	agent     *agent
	processes *process.Table
	handlers  proto.Handlers
	control   proto.Conn
	serving   sync.WaitGroup

	// life ends with the machine, once exit is set.
	life   context.Context
	cancel context.CancelFunc
	ending sync.Once
	exit   driver.Exit

	// cpu is read-locked by each act of the guest, so that Pause can wait it out. It guards the rest.
	cpu sync.RWMutex
	// stopped holds the reasons why the machine stands still. While there are none, resumed is nil.
	stopped reason
	resumed chan struct{}
	// guest is the guest's end of the newest control connection.
	guest net.Conn
}

type reason int

const (
	forPause reason = 1 << iota
	forCapture
)

// boot makes a machine, from an image unless that is nil.
func boot(d *Driver, from *image) (_ *Machine, err error) {
	m := &Machine{driver: d}
	m.life, m.cancel = context.WithCancel(context.Background())
	m.agent = &agent{machine: m, requests: request.NewTable()}
	m.processes = process.NewTable(m.agent.start)
	if m.handlers = m.agent.handlers(m.processes); from == nil {
		m.handlers = m.handlers.AfterConfigure(m.agent.setUp)
	} else if err := m.agent.restore(from); err != nil {
		return nil, err
	}
	m.control, err = m.Reconnect()
	return m, err
}

// Control implements [driver.Machine].
func (m *Machine) Control() proto.Conn { return m.control }

// Reconnect implements [driver.Machine].
func (m *Machine) Reconnect() (proto.Conn, error) {
	host, guest := net.Pipe()
	if !m.accept(guest) {
		return proto.Conn{}, net.ErrClosed
	}
	return proto.ReadGreeting(host)
}

// accept has the guest serve a connection in place of its last, unless the machine has ended.
func (m *Machine) accept(conn net.Conn) bool {
	m.cpu.Lock()
	defer m.cpu.Unlock()
	if m.life.Err() != nil {
		return false
	}
	if m.guest != nil {
		_ = m.guest.Close() // a pipe's Close cannot fail
	}
	m.guest = conn
	m.serving.Go(func() { _ = m.handlers.Serve(guestConn{conn, m}) }) // however it ends, the host sees that too
	return true
}

// Link implements [driver.Machine]. The guest sends no frame and drops all it is sent.
func (m *Machine) Link() driver.Link { return silentLink{m.life} }

// Pause implements [driver.Machine].
func (m *Machine) Pause() error {
	m.setStopped(forPause, true)
	return nil
}

// Resume implements [driver.Machine].
func (m *Machine) Resume() error {
	m.setStopped(forPause, false)
	return nil
}

func (m *Machine) setStopped(why reason, stopped bool) {
	m.cpu.Lock()
	defer m.cpu.Unlock()
	if m.stopped &^= why; stopped {
		m.stopped |= why
	}
	if m.stopped != 0 && m.resumed == nil {
		m.resumed = make(chan struct{})
	} else if m.stopped == 0 && m.resumed != nil {
		close(m.resumed)
		m.resumed = nil
	}
}

// Grant implements [driver.Machine].
func (*Machine) Grant(int64) error { return nil }

// Footprint implements [driver.Machine]. It is what the programs have allocated, and a monitor's own.
func (m *Machine) Footprint() int64 {
	const monitor = 32 << 20
	memory := &m.agent.memory
	memory.mu.Lock()
	defer memory.mu.Unlock()
	return monitor + memory.used
}

// Wait implements [driver.Machine].
func (m *Machine) Wait() driver.Exit {
	<-m.life.Done()
	return m.exit
}

// Destroy implements [driver.Machine].
func (m *Machine) Destroy() error {
	m.end(driver.Exit{Cause: driver.Destroyed})
	m.serving.Wait()
	m.processes.Close()
	m.driver.forget(m)
	return nil
}

// Crash ends the machine as the death of its monitor would.
func (m *Machine) Crash() { m.end(driver.Exit{Cause: driver.Crashed, Detail: "simulated crash"}) }

// Disconnect cuts the control connection. The machine runs on.
func (m *Machine) Disconnect() {
	m.cpu.RLock()
	defer m.cpu.RUnlock()
	if m.guest != nil { // a restored program runs before the first connection
		_ = m.guest.Close() // a pipe's Close cannot fail
	}
}

// HostOOM ends the machine as the host's OOM killer would.
func (m *Machine) HostOOM() { m.end(driver.Exit{Cause: driver.HostOOM, Detail: "simulated OOM kill"}) }

func (m *Machine) end(exit driver.Exit) {
	m.ending.Do(func() {
		m.cpu.Lock()
		defer m.cpu.Unlock()
		m.exit = exit
		m.cancel()
		if m.guest != nil {
			_ = m.guest.Close() // a pipe's Close cannot fail
		}
	})
}

// act runs f once the machine is not paused, and keeps it from being paused or
// ended meanwhile. If ctx ends first, it returns false and f does not run.
func (m *Machine) act(ctx context.Context, f func()) bool {
	for {
		done, resumed := m.try(ctx, f)
		if done {
			return true
		}
		select {
		case <-resumed:
		case <-ctx.Done():
			return false
		}
	}
}

func (m *Machine) try(ctx context.Context, f func()) (done bool, resumed <-chan struct{}) {
	m.cpu.RLock()
	defer m.cpu.RUnlock()
	if m.resumed != nil || ctx.Err() != nil {
		return false, m.resumed
	}
	f()
	return true, nil
}

// guestConn is the guest's end of the control connection, which stands still in a pause.
type guestConn struct {
	net.Conn
	machine *Machine
}

func (c guestConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.machine.act(c.machine.life, func() {}) {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c guestConn) Write(p []byte) (int, error) {
	if !c.machine.act(c.machine.life, func() {}) {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

type silentLink struct{ life context.Context }

func (l silentLink) ReadFrame([]byte) (int, error) {
	<-l.life.Done()
	return 0, net.ErrClosed
}

func (l silentLink) WriteFrame([]byte) error {
	if l.life.Err() != nil {
		return net.ErrClosed
	}
	return nil
}
