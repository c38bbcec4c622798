package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/driver/internal/vmm"
	"github.com/rekindle-vm/rekindle/runner/internal/span"
)

type machine struct {
	*vmm.Process
	bundle  *bundle
	freezer freezer
	// The runner talks to the proxy over control, and the proxy to the init over guest.
	control proto.Conn
	guest   net.Conn
	proxy   *proxy // nil until the init has greeted
	destroy func() error
}

// newMachine starts runsc. The machine takes over the bundle, unless that fails.
func newMachine(runDir *vmm.RunDir, b *bundle, program string, spec driver.Spec) (_ *machine, err error) {
	group, err := runDir.NewFreezer()
	if err != nil {
		return nil, errors.Join(err, runDir.Remove())
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, errors.Join(err, runDir.Remove())
	}
	defer theirs.Close() //nolint:errcheck // Nothing was written to it.

	runDir.Fork = b.thread.Do
	process, err := runDir.Start(command(program, b.dir, theirs), spec)
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	m := &machine{Process: process, bundle: b, freezer: freezer{group: group, ended: process.Done()}, guest: ours}
	m.destroy = sync.OnceValue(func() error {
		err := process.Destroy()
		_ = m.guest.Close() // The proxy may have closed it already.
		if m.proxy != nil {
			m.proxy.wait()
		}
		return errors.Join(err, b.close())
	})
	return m, nil
}

func socketPair() (ours net.Conn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make the control connection: %w", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "control"), os.NewFile(uintptr(fds[1]), "control")
	ours, err = net.FileConn(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// boot lets the prelude go on, and puts the proxy in front of the init.
func (m *machine) boot(ctx context.Context, spec driver.Spec) error {
	if _, err := io.WriteString(m.guest, "\n"); err != nil {
		return err
	}
	if err := vmm.FormatDisk(ctx, m.bundle.disk, spec.Disk); err != nil { // while runsc starts
		return err
	}
	defer span.Start(ctx, "greeting")()
	guest, err := proto.ReadGreeting(m.guest)
	if err != nil {
		return err
	}
	if m.proxy, err = startProxy(m, guest); err == nil {
		m.control, err = m.proxy.connect()
	}
	return err
}

func (m *machine) Control() proto.Conn { return m.control }

func (m *machine) Reconnect() (proto.Conn, error) { return m.proxy.connect() }

func (m *machine) Link() driver.Link { return m.bundle.link }

func (m *machine) Pause() error { return m.freezer.set(forPause, true) }

func (m *machine) Resume() error { return m.freezer.set(forPause, false) }

func (*machine) Capture(context.Context, driver.CaptureOptions) (*driver.Capture, error) {
	return nil, errNoSnapshots
}

func (*machine) Continue() error { return errNoSnapshots }

func (m *machine) Destroy() error { return m.destroy() }
