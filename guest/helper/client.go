package helper

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
)

var (
	errTimedOut = errors.New("the time is up")
	errBrokeOff = errors.New("the answer broke off; try again")
)

// send makes one request, and passes the body of a success to read, unless
// that is nil. Any other answer is an error with the answer's text.
func send(socket, method, target string, body []byte, read func(io.Reader) error) error {
	conn, err := dial(socket)
	if err != nil {
		return errors.New("connect to " + socket + ": " + err.Error() + " (the helper works only inside a task's VM)")
	}
	defer func() { _ = conn.Close() }() // The answer says how it went.
	head := method + " " + target + " HTTP/1.1\r\nHost: rekindle\r\nConnection: close\r\nContent-Length: " + strconv.Itoa(len(body)) + "\r\n\r\n"
	_, sendErr := conn.Write(append([]byte(head), body...))

	response := bufio.NewReader(conn)
	status, readErr := response.ReadString('\n')
	for line := status; readErr == nil && line != "\r\n"; {
		line, readErr = response.ReadString('\n')
	}
	switch succeeded := strings.HasPrefix(status, "HTTP/1.1 2"); {
	case succeeded && read == nil:
		return nil
	case succeeded:
		return read(&chunks{in: response})
	case strings.HasPrefix(status, "HTTP/1.1 408"):
		return errTimedOut
	}
	if text, _ := io.ReadAll(response); len(text) > 0 {
		return errors.New(string(bytes.TrimSpace(text)))
	}
	return errors.Join(errors.New("no answer from "+socket), sendErr, readErr)
}

// chunks reads a chunked body.
type chunks struct {
	in   *bufio.Reader
	left uint64
	err  error
}

func (c *chunks) Read(p []byte) (n int, err error) {
	for c.left == 0 && c.err == nil {
		line, _ := c.in.ReadString('\n') // half a line does not parse
		if line == "\r\n" {
			continue
		}
		if c.left, err = strconv.ParseUint(strings.TrimSuffix(line, "\r\n"), 16, 31); err != nil {
			c.err = errBrokeOff
		} else if c.left == 0 {
			c.err = io.EOF
		}
	}
	if c.err == nil {
		n, err = c.in.Read(p[:min(uint64(len(p)), c.left)])
		if c.left -= uint64(n); err != nil {
			c.err = errBrokeOff
		}
	}
	return n, c.err
}

func dial(socket string) (*os.File, error) {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	conn := os.NewFile(uintptr(fd), socket)
	if err := syscall.Connect(fd, &syscall.SockaddrUnix{Name: socket}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
