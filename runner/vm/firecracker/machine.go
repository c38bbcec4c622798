package firecracker

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/runner/vm/internal/vmm"
)

type machine struct {
	*vmm.Process
	jail    *jail
	control net.Conn
	// release frees what the machine holds besides its process. It can be repeated.
	release func() error
}

func newMachine(process *vmm.Process, j *jail) *machine {
	m := &machine{Process: process, jail: j}
	m.release = sync.OnceValue(func() error {
		var err error
		if m.control != nil {
			if err = m.control.Close(); errors.Is(err, net.ErrClosed) {
				err = nil
			}
		}
		return errors.Join(err, j.close())
	})
	return m
}

func (m *machine) Control() io.ReadWriteCloser { return m.control }

func (m *machine) Link() vm.Link { return m.jail.link }

func (m *machine) Destroy() error {
	return errors.Join(m.Process.Destroy(), m.release())
}

// boot takes a fresh monitor to its guest's greeting. If it fails, the process
// has been destroyed.
func (m *machine) boot(ctx context.Context, spec vm.Spec) error {
	if err := m.connect(ctx, spec); err != nil {
		return m.Abort(err)
	}
	if err := m.Await(ctx, m.control); err != nil {
		return err
	}
	// Firecracker confines itself as the guest starts, so only now can it be seen.
	if err := checkSeccomp(m.Pid()); err != nil {
		return m.Abort(err)
	}
	return nil
}

// connect starts the guest and dials its init, for as long as the monitor lives.
func (m *machine) connect(ctx context.Context, spec vm.Spec) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-m.Done():
			cancel()
		case <-ctx.Done():
		}
	}()

	if err = startGuest(ctx, m.jail.path(apiSocket), spec); err == nil {
		m.control, err = dialGuest(ctx, m.jail.path(vsockSocket))
	}
	if err != nil && !errors.As(err, new(refusal)) {
		// The monitor is probably on its way out, and its own reason is the better one.
		select {
		case <-ctx.Done():
		case <-time.After(5 * time.Second):
		}
	}
	return err
}
