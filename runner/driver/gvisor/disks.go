package gvisor

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/rootfs"
)

const loopControl = "/dev/loop-control"

// mountRoot makes the task's root appear in the sandbox.
//
// The guest never sees a block of either disk. One was written by the runner and
// the other is written by the host's kernel, so that may trust both.
func (b *bundle) mountRoot(persist []string, restore io.Reader) (changes *rootfs.Changes, err error) {
	image, err := attachLoop(b.image, unix.LO_FLAGS_READ_ONLY)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, image.Close()) }()
	disk, err := attachLoop(b.disk, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, disk.Close()) }()

	err = b.thread.Do(func() error {
		layers, err := rootfs.MountLayers(image.Name(), disk.Name(), rootfs.Options{Flags: unix.MS_NOSUID | unix.MS_NODEV, Persist: persist})
		if err == nil {
			changes, err = layers.Assemble(restore)
		}
		return err
	})
	return changes, err
}

// attachLoop shows a file as a block device, for as long as that is open or mounted.
func attachLoop(file *os.File, flags uint32) (_ *os.File, err error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, control.Close()) }()

	config := unix.LoopConfig{Fd: uint32(file.Fd()), Info: unix.LoopInfo64{Flags: flags | unix.LO_FLAGS_AUTOCLEAR}}
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, fmt.Errorf("find a free loop device: %w", err)
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return device, nil
		}
		// A busy one was taken meanwhile.
		if closeErr := device.Close(); !errors.Is(err, unix.EBUSY) || closeErr != nil {
			return nil, fmt.Errorf("attach %s: %w", device.Name(), errors.Join(err, closeErr))
		}
	}
}
