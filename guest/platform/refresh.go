package platform

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Refresh never turns the clock back: the host's time was read a moment ago, and programs are running.
func (m *machine) Refresh(fresh proto.Refresh) error {
	if fresh.Time.After(time.Now()) {
		if err := setTime(fresh.Time); err != nil {
			return err
		}
	}
	return errors.Join(m.reseed(fresh.Entropy), m.rename(fresh.Hostname))
}

// rename gives a clone or a fork its own name. Other lines that were added to the hosts file stay.
func (m *machine) rename(name string) error {
	if name == m.hostname {
		return nil
	}
	var err error
	if m.hostname == "" { // A template's files name no host yet.
		err = errors.Join(appendTo("/etc/hosts", hostsLine(name)), appendTo("/etc/hostname", name+"\n"))
	} else {
		err = replaceName(m.hostname, name)
	}
	if m.hostname = name; err != nil { // what a program has done to those files must not fail the fork
		log.Printf("write the host name: %v", err)
	}
	return setHostname(name)
}

func appendTo(file, text string) error { return write(file, unix.O_APPEND, text) }

func replaceName(old, name string) error {
	hosts, err := os.ReadFile("/etc/hosts")
	if err != nil {
		return err
	}
	hosts = append(bytes.Replace(hosts, []byte(hostsLine(old)), nil, 1), hostsLine(name)...)
	return errors.Join(os.WriteFile("/etc/hosts", hosts, 0o644), os.WriteFile("/etc/hostname", []byte(name+"\n"), 0o644))
}

func setTime(now time.Time) error {
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano()))); err != nil {
		return fmt.Errorf("set the time: %w", err)
	}
	return nil
}

func setHostname(name string) error {
	if err := unix.Sethostname([]byte(name)); err != nil {
		return fmt.Errorf("set host name %q: %w", name, err)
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
