package platform

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/agent"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// machine is the [agent.Platform] of a VM.
type machine struct {
	tasks *taskGroup
}

func (m *machine) Setup(config proto.Config, restore io.Reader) (agent.Files, error) {
	err := individualize(config)
	if err != nil {
		return nil, err
	}
	if err := configureNetwork(config.Network); err != nil {
		return nil, fmt.Errorf("configure network: %w", err)
	}
	if m.tasks, err = newTaskGroup(config.Memory); err != nil {
		return nil, fmt.Errorf("limit memory: %w", err)
	}
	files, err := buildRoot(config, restore, m.tasks)
	if err == nil {
		go func() { log.Printf("watch for starvation: %v", m.tasks.endStarvation()) }()
	}
	return files, err
}

func (m *machine) NewGroup(oomGroup bool) (agent.Group, error) {
	return m.tasks.newLeaf(oomGroup)
}

// individualize sets what clones of one snapshot would otherwise share.
func individualize(config proto.Config) error {
	now := unix.NsecToTimespec(config.Time.UnixNano())
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("set the time: %w", err)
	}
	if err := reseed(config.Entropy); err != nil {
		return fmt.Errorf("add entropy: %w", err)
	}
	if err := unix.Sethostname([]byte(config.Hostname)); err != nil {
		return fmt.Errorf("set host name %q: %w", config.Hostname, err)
	}
	return nil
}

// reseed credits the kernel with entropy, and makes its generator use it at once.
func reseed(entropy []byte) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	// A struct rand_pool_info: bits of entropy, length, bytes.
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	info = binary.NativeEndian.AppendUint32(info, uint32(len(entropy)))
	info = append(info, entropy...)
	fd := int(random.Fd())
	return errors.Join(
		ioctl(fd, unix.RNDADDENTROPY, unsafe.Pointer(&info[0])),
		ioctl(fd, unix.RNDRESEEDCRNG, nil),
		random.Close(),
	)
}

func ioctl(fd int, request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}
