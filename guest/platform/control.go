package platform

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// acceptor returns the next control connection.
type acceptor func() (io.ReadWriteCloser, error)

// listen prepares the transport that the kernel's command line names.
func listen() (acceptor, error) {
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return nil, err
	}
	switch args := strings.Fields(string(cmdline)); {
	case slices.Contains(args, "rekindle.control=serial"):
		return openSerial, nil
	case slices.Contains(args, "rekindle.control=vsock"):
		listener, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, proto.VsockPort, nil)
		if err != nil {
			return nil, err
		}
		return func() (io.ReadWriteCloser, error) { return listener.Accept() }, nil
	}
	return nil, errors.New("the kernel's command line has neither rekindle.control=serial nor rekindle.control=vsock")
}

// openSerial opens the port afresh, which drops what an earlier peer left
// unread. The first write then blocks until the host is connected.
func openSerial() (io.ReadWriteCloser, error) {
	// The port and its name arrive some time after the driver has loaded.
	err := errors.New("no virtio serial port is named " + proto.SerialPort)
	for range maxPolls {
		if device := findSerial(); device != "" {
			var port *os.File
			if port, err = os.OpenFile(device, os.O_RDWR, 0); err == nil {
				return port, nil
			}
		}
		time.Sleep(pollInterval)
	}
	return nil, err
}

// Waits count their polls instead of reading the clock, which runs on while a VM is paused.
const (
	pollInterval = 5 * time.Millisecond
	maxPolls     = int(time.Minute / pollInterval)
)

func findSerial() string {
	// Glob fails only for a malformed pattern.
	files, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
	for _, file := range files {
		if name, err := os.ReadFile(file); err == nil && string(name) == proto.SerialPort+"\n" {
			return "/dev/" + filepath.Base(filepath.Dir(file))
		}
	}
	return ""
}
