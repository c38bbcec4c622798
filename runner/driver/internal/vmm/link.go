package vmm

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

const (
	// fromGuestBytes may queue. A guest that sends more loses frames.
	fromGuestBytes = 4 << 20
	// vnetHeaderBytes precede each frame, to describe the offloads that the
	// guest turns on. All zeros is a plain frame.
	vnetHeaderBytes = 10
)

// PacketLink is a driver.Link that is a packet socket on a network interface.
type PacketLink struct {
	socket *os.File
	raw    syscall.RawConn
}

// NewPacketLink attaches to an interface in the calling thread's network namespace.
func NewPacketLink(index int) (*PacketLink, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	l := &PacketLink{socket: os.NewFile(uintptr(fd), "link")}
	const allProtocols = unix.ETH_P_ALL << 8 // in network byte order
	l.raw, err = l.socket.SyscallConn()
	err = errors.Join(err,
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, fromGuestBytes),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: allProtocols, Ifindex: index}))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("attach a packet socket: %w", err), l.Close())
	}
	return l, nil
}

// ReadFrame drops a frame that is too long for the buffer, as a network would.
func (l *PacketLink) ReadFrame(buf []byte) (int, error) {
	var header [vnetHeaderBytes]byte
	for {
		var n, flags int
		var readErr error
		err := l.raw.Read(func(fd uintptr) bool {
			n, _, flags, _, readErr = unix.RecvmsgBuffers(int(fd), [][]byte{header[:], buf}, nil, 0)
			return readErr != unix.EAGAIN
		})
		switch {
		case err != nil:
			return 0, fmt.Errorf("read a frame: %w", err)
		case readErr == unix.EINVAL: // an offload that the header cannot describe
		case readErr != nil:
			return 0, fmt.Errorf("read a frame: %w", readErr)
		case flags&unix.MSG_TRUNC == 0:
			return n - vnetHeaderBytes, nil
		}
	}
}

// WriteFrame drops a frame when the guest's queue is full, as a network would.
func (l *PacketLink) WriteFrame(frame []byte) error {
	if len(frame) > driver.MaxFrame {
		return fmt.Errorf("write a frame of %d bytes: the limit is %d", len(frame), driver.MaxFrame)
	}
	var header [vnetHeaderBytes]byte
	var writeErr error
	err := l.raw.Write(func(fd uintptr) bool {
		_, writeErr = unix.Writev(int(fd), [][]byte{header[:], frame})
		return writeErr != unix.EAGAIN
	})
	if err == nil && writeErr != unix.ENOBUFS {
		err = writeErr
	}
	if err != nil {
		return fmt.Errorf("write a frame: %w", err)
	}
	return nil
}

// Close fails all reads and writes.
func (l *PacketLink) Close() error { return l.socket.Close() }
