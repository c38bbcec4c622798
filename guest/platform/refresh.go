package platform

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Refresh never turns the clock back: the host's time was read a moment ago, and programs may be running.
func (m *machine) Refresh(fresh proto.Refresh) error {
	if fresh.Time.After(time.Now()) {
		if err := m.SetTime(fresh.Time); err != nil {
			return err
		}
	}
	return errors.Join(m.reseed(fresh.Entropy), m.hostname.set(fresh.Hostname))
}

func (*machine) SetTime(now time.Time) error {
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano()))); err != nil {
		return fmt.Errorf("set the time: %w", err)
	}
	return nil
}

// openRandom is called at boot, since a task may remove the device from its root.
func openRandom() (*os.File, error) { return os.OpenFile("/dev/urandom", os.O_WRONLY, 0) }

// reseed credits the kernel with entropy, and makes its generator use it at once.
func (m *machine) reseed(entropy []byte) error {
	// A struct rand_pool_info: bits of entropy, length, bytes.
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	info = binary.NativeEndian.AppendUint32(info, uint32(len(entropy)))
	info = append(info, entropy...)
	fd := int(m.random.Fd())
	if err := errors.Join(ioctl(fd, unix.RNDADDENTROPY, unsafe.Pointer(&info[0])), ioctl(fd, unix.RNDRESEEDCRNG, nil)); err != nil {
		return fmt.Errorf("add entropy: %w", err)
	}
	return nil
}

func ioctl(fd int, request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}
