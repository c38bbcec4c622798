package qemu

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/runner/vm/internal/vmm"
)

type machine struct {
	*vmm.Process
	control, network net.Conn
	link             *link
}

func (m *machine) Control() io.ReadWriteCloser { return m.control }

func (m *machine) Link() vm.Link { return m.link }

func (m *machine) Destroy() error {
	return errors.Join(m.Process.Destroy(), m.closeSockets())
}

func (m *machine) closeSockets() error {
	var errs []error
	for _, conn := range []net.Conn{m.control, m.network} {
		if conn == nil {
			continue
		}
		if err := conn.Close(); !errors.Is(err, net.ErrClosed) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// The files that QEMU inherits.
const (
	rootFile = iota
	diskFile
	controlFile
	networkFile
	fileCount
)

type inherited [fileCount]*os.File

// fd is the descriptor under which QEMU finds an inherited file.
func fd(file int) int { return 3 + file }

func (files *inherited) close() {
	for _, f := range files {
		_ = f.Close() // Nothing was written through these, and some may be nil.
	}
}

// socketPair returns the two ends of a stream, one for us and one for QEMU.
func socketPair() (net.Conn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket pair: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "runner"), os.NewFile(uintptr(fds[1]), "qemu")
	conn, err := net.FileConn(ours)
	return conn, theirs, errors.Join(err, ours.Close())
}
