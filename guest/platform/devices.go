package platform

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// device is a node in /dev.
type device struct {
	name               string
	mode, major, minor uint32
}

const (
	publicDevice = unix.S_IFCHR | 0o666
	// loopDevices is how many a host has before anyone asks for more.
	loopDevices = 8
)

// addDevices gives a task the devices of every container, and so not the disks or the control port.
func addDevices(dev string) error {
	errs := []error{makeNodes(dev,
		device{"null", publicDevice, 1, 3}, device{"zero", publicDevice, 1, 5}, device{"full", publicDevice, 1, 7},
		device{"random", publicDevice, 1, 8}, device{"urandom", publicDevice, 1, 9}, device{"tty", publicDevice, 5, 0},
	)}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "core": "/proc/kcore", "fd": "/proc/self/fd",
		"stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		errs = append(errs, os.Symlink(target, dev+"/"+name))
	}
	return errors.Join(errs...)
}

// addKernelDevices adds those that a privileged container uses of its host's.
func addKernelDevices(dev string) error {
	devices := []device{
		{"fuse", publicDevice, 10, 229}, {"net/tun", publicDevice, 10, 200},
		{"kmsg", unix.S_IFCHR | 0o644, 1, 11}, {"loop-control", unix.S_IFCHR | 0o660, 10, 237},
	}
	for i := range uint32(loopDevices) {
		devices = append(devices, device{fmt.Sprint("loop", i), unix.S_IFBLK | 0o660, 7, i})
	}
	return errors.Join(os.Mkdir(dev+"/net", 0o755), makeNodes(dev, devices...))
}

// makeNodes changes the umask for a moment, so nothing else may be making files.
func makeNodes(dev string, devices ...device) error {
	defer unix.Umask(unix.Umask(0))
	for _, d := range devices {
		if err := unix.Mknod(dev+"/"+d.name, d.mode, int(unix.Mkdev(d.major, d.minor))); err != nil {
			return fmt.Errorf("make /dev/%s: %w", d.name, err)
		}
	}
	return nil
}
