package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

type machine struct {
	*vmm.Process
	serial, reset, network *net.UnixConn
	qmp                    qmp
	tracker                *vmm.Tracker
	ram                    int64
	line                   proto.Line
	control                proto.Conn
	link                   *link
}

func (m *machine) Control() proto.Conn { return m.control }

func (m *machine) Reconnect() (proto.Conn, error) { return greeting(m.line.Dial, nil) }

// awaitGuest makes the first control connection.
func (m *machine) awaitGuest(ctx context.Context, dial dialer, early *proto.Early) (err error) {
	defer span.Start(ctx, "greeting")()
	m.control, err = greeting(dial, early)
	return err
}

type dialer func() (io.ReadWriteCloser, error)

func greeting(dial dialer, early *proto.Early) (proto.Conn, error) {
	conn, err := dial()
	if err != nil {
		return proto.Conn{}, fmt.Errorf("connect to the guest: %w", err)
	}
	return early.ReadGreeting(conn)
}

func (m *machine) Link() driver.Link { return m.link }

func (m *machine) Destroy() error {
	return errors.Join(m.Process.Destroy(), m.release())
}

// release frees what the machine holds besides its process.
func (m *machine) release() error {
	if m.tracker != nil {
		m.tracker.Close()
	}
	var errs []error
	for _, conn := range []*net.UnixConn{m.serial, m.reset, m.network, m.qmp.conn} {
		if conn == nil {
			continue
		}
		if err := conn.Close(); !errors.Is(err, net.ErrClosed) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// connect makes the machine's sockets.
func (m *machine) connect(files *inherited) (err error) {
	if m.serial, files[controlFile], err = socketPair(); err != nil {
		return err
	}
	if m.reset, files[resetFile], err = socketPair(); err != nil {
		return err
	}
	m.line = proto.Line{Data: m.serial, Reset: m.reset}
	if m.network, files[networkFile], err = socketPair(); err != nil {
		return err
	}
	m.link = newLink(m.network)
	m.qmp.conn, files[qmpFile], err = socketPair()
	return err
}

// socketPair returns the two ends of a stream, one for us and one for QEMU.
func socketPair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket pair: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "runner"), os.NewFile(uintptr(fds[1]), "qemu")
	conn, err := net.FileConn(ours)
	unixConn, _ := conn.(*net.UnixConn) // nil after an error
	return unixConn, theirs, errors.Join(err, ours.Close())
}
