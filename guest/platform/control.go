package platform

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// acceptor returns the next control connection.
type acceptor func() (io.ReadWriteCloser, error)

// serve answers control connections for as long as the guest lives. Each replaces the one before.
func (accept acceptor) serve(handlers proto.Handlers) error {
	for previous := io.Closer(io.NopCloser(nil)); ; {
		conn, err := accept()
		if err != nil {
			return fmt.Errorf("accept a control connection: %w", err)
		}
		_, previous = previous.Close(), conn
		go handlers.Serve(conn) //nolint:errcheck // However it ends, the host connects again.
	}
}

// listen prepares the transport that the kernel's command line names.
func listen(args []string) (acceptor, error) {
	switch {
	case slices.Contains(args, "rekindle.control=line"):
		return listenOnSerial()
	case slices.Contains(args, "rekindle.control=vsock"):
		return listenOnVsock()
	}
	return nil, errors.New("the kernel's command line has neither rekindle.control=line nor rekindle.control=vsock")
}

func listenOnVsock() (acceptor, error) {
	listener, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, proto.VsockPort, nil)
	return func() (io.ReadWriteCloser, error) {
		for {
			conn, err := listener.Accept()
			if err != nil || conn.RemoteAddr().(*vsock.Addr).ContextID == vsock.Host {
				return conn, err
			}
			_ = conn.Close() // a command must not take the runner's place
		}
	}, err
}

func listenOnSerial() (acceptor, error) {
	data, err := openSerial(proto.SerialPort)
	if err != nil {
		return nil, err
	}
	reset, err := openSerial(proto.ResetPort)
	if err != nil {
		return nil, err
	}
	// Until the host is connected a read gives EOF, and a write waits.
	_, err = reset.WriteString("\n")
	return (&proto.Line{Data: data, Reset: reset}).Accept, err
}

func openSerial(name string) (port *os.File, err error) {
	// The port and its name arrive some time after the driver has loaded.
	err = errors.New("no virtio serial port is named " + name)
	for range maxPolls {
		if device := findSerial(name); device != "" {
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

func findSerial(name string) string {
	// Glob fails only for a malformed pattern.
	files, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
	for _, file := range files {
		if got, err := os.ReadFile(file); err == nil && string(got) == name+"\n" {
			return "/dev/" + filepath.Base(filepath.Dir(file))
		}
	}
	return ""
}
