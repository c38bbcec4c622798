package firecracker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/runner/vm"
)

const (
	// tapMTU is the most that a tap allows. The guest is told its own.
	tapMTU = 65521
	// The queues in each direction. A guest that lets them fill loses frames.
	toGuestFrames  = 512
	fromGuestBytes = 4 << 20
	// vnetHeaderBytes precede each frame, to describe the offloads that
	// Firecracker turns on. All zeros is a plain frame.
	vnetHeaderBytes = 10
)

// link is a packet socket on a tap. Firecracker holds the tap's file, so this
// is the only other way to its frames.
type link struct {
	socket *os.File
	raw    syscall.RawConn
}

// newLink makes a tap that the given user may attach to, in the calling
// thread's network namespace.
func newLink(uid int) (*link, error) {
	index, err := addTap(uid)
	if err != nil {
		return nil, fmt.Errorf("make a tap: %w; it needs /dev/net/tun and CAP_NET_ADMIN", err)
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	l := &link{socket: os.NewFile(uintptr(fd), tapName)}
	const allProtocols = unix.ETH_P_ALL << 8 // in network byte order
	l.raw, err = l.socket.SyscallConn()
	err = errors.Join(err,
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, fromGuestBytes),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: allProtocols, Ifindex: index}))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("attach a packet socket to the tap: %w", err), l.close())
	}
	return l, nil
}

// addTap leaves the tap without an address, so the host's kernel has nothing to
// say to the guest.
func addTap(uid int) (index int, err error) {
	// IPv6 would give it one. A container may forbid this; the tap then chatters,
	// but is still alone in its namespace.
	err = os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0o644)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EROFS) {
		return 0, err
	}
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: tapName},
		Mode:      netlink.TUNTAP_MODE_TAP,
		Flags:     netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
		Owner:     uint32(uid),
		Group:     uint32(uid),
	}
	if err := netlink.LinkAdd(tap); err != nil {
		return 0, err
	}
	err = errors.Join(netlink.LinkSetMTU(tap, tapMTU), netlink.LinkSetTxQLen(tap, toGuestFrames), netlink.LinkSetUp(tap))
	return tap.Index, err
}

// ReadFrame drops a frame that is too long for the buffer, as a network would.
func (l *link) ReadFrame(buf []byte) (int, error) {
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
func (l *link) WriteFrame(frame []byte) error {
	if len(frame) > vm.MaxFrame {
		return fmt.Errorf("write a frame of %d bytes: the limit is %d", len(frame), vm.MaxFrame)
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

func (l *link) close() error { return l.socket.Close() }
