package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// stopInit halts every thread of the init, so that the guest lives but answers nothing.
func stopInit() error {
	runtime.LockOSThread() // a tracer is a thread
	for stopped := map[int]bool{}; ; {
		threads, err := numbersIn("/proc/1/task")
		if err != nil || len(threads) == len(stopped) {
			return err
		}
		for _, thread := range threads {
			if stopped[thread] {
				continue
			}
			if err := errors.Join(unix.PtraceSeize(thread), unix.PtraceInterrupt(thread)); err != nil {
				return fmt.Errorf("stop thread %d: %w", thread, err)
			}
			stopped[thread] = true
		}
	}
}

func sendGarbage() error {
	garbage := make([]byte, 4<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(garbage) // it never fails
	return sendToRunner(garbage)
}

// sendHugeFrame gets past the multiplexer, and announces 4 GiB of output on each of the first streams.
func sendHugeFrame() error {
	frame := binary.BigEndian.AppendUint32([]byte{byte(proto.KindStdout)}, math.MaxUint32)
	var data []byte
	for stream := uint32(1); stream < 64; stream += 2 {
		data = append(data, 0, 0, 0, 0) // yamux version 0, data, no flags
		data = binary.BigEndian.AppendUint32(data, stream)
		data = binary.BigEndian.AppendUint32(data, uint32(len(frame)))
		data = append(data, frame...)
	}
	return sendToRunner(data)
}

// sendToRunner writes on a copy of the init's own descriptor, since the control
// stream cannot be opened twice.
func sendToRunner(data []byte) error {
	process, err := unix.PidfdOpen(1, 0)
	if err != nil {
		return err
	}
	fds, err := numbersIn("/proc/1/fd")
	if err != nil {
		return err
	}
	for _, theirs := range fds {
		if fd, err := unix.PidfdGetfd(process, theirs, 0); err == nil && isControl(fd) {
			_, err := os.NewFile(uintptr(fd), "control").Write(data)
			return err
		}
	}
	return errors.New("the init has no control stream")
}

func isControl(fd int) bool {
	peer, _ := unix.Getpeername(fd)                             // nil unless it is a connected socket
	path, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd)) // it is open
	_, vsock := peer.(*unix.SockaddrVM)
	return vsock || strings.Contains(path, "/vport")
}

func numbersIn(dir string) ([]int, error) {
	entries, err := os.ReadDir(dir)
	numbers := make([]int, len(entries))
	for i, entry := range entries {
		numbers[i], _ = strconv.Atoi(entry.Name()) // the kernel names them by number
	}
	return numbers, err
}
