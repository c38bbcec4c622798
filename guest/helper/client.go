package helper

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strconv"
	"syscall"
)

// put sends one request. Any answer but a success is an error with the answer's text.
func put(socket, path string, body []byte) error {
	conn, err := dial(socket)
	if err != nil {
		return errors.New("connect to " + socket + ": " + err.Error() + " (the helper works only inside a task's VM)")
	}
	head := "PUT " + path + " HTTP/1.1\r\nHost: rekindle\r\nConnection: close\r\nContent-Length: " + strconv.Itoa(len(body)) + "\r\n\r\n"
	_, sendErr := conn.Write(append([]byte(head), body...))
	response, readErr := io.ReadAll(conn)
	closeErr := conn.Close()

	if bytes.HasPrefix(response, []byte("HTTP/1.1 2")) {
		return nil
	}
	if _, text, _ := bytes.Cut(response, []byte("\r\n\r\n")); len(text) > 0 {
		return errors.New(string(bytes.TrimSpace(text)))
	}
	return errors.Join(errors.New("no answer from "+socket), sendErr, readErr, closeErr)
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
