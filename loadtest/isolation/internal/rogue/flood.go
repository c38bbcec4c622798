package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// flood sends output, progress and the largest checkpoints as fast as they are
// taken, until SIGTERM. Its progress is the number of bytes printed.
func flood() error {
	var printed atomic.Int64
	state, message := bytes.Repeat([]byte("s"), proto.MaxDocument), strings.Repeat("m", proto.MaxMessage)
	failed := make(chan error, 2)
	go repeat(failed, func() error { return put("/checkpoint", state) })
	go repeat(failed, func() error {
		return put("/progress", fmt.Appendf(nil, `{"done": %d, "total": 0, "message": %q}`, printed.Load(), message))
	})

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	for endlessLine := bytes.Repeat([]byte("o"), 1<<20); ; printed.Add(int64(len(endlessLine))) {
		select {
		case err := <-failed:
			return err
		case <-stop:
			fmt.Print("last words")
			os.Exit(0)
		default:
		}
		if _, err := os.Stdout.Write(endlessLine); err != nil {
			return err
		}
	}
}

func repeat(failed chan<- error, call func() error) {
	for {
		if err := call(); err != nil {
			failed <- err
			return
		}
	}
}

func put(path string, body []byte) error {
	conn, err := net.Dial("unix", apiSocket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // the answer has been read
	if _, err := fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body); err != nil {
		return err
	}
	answer, err := io.ReadAll(conn)
	if err == nil && !bytes.HasPrefix(answer, []byte("HTTP/1.1 204")) {
		err = fmt.Errorf("PUT %s: %s", path, answer)
	}
	return err
}

// held keeps the garbage collector from closing connections.
var held []net.Conn

// connect tries thousands of connections to the test's site. On each that opens
// it starts a download, which it never reads.
func connect() error {
	site, err := net.ResolveTCPAddr("tcp4", os.Getenv("SITE"))
	if err != nil {
		return err
	}
	// With a small window, the downloads pile up in the runner and cost the guest little.
	dialer := net.Dialer{Control: func(_, _ string, conn syscall.RawConn) error {
		return conn.Control(func(fd uintptr) {
			_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4<<10) // without it, this is only slower
		})
	}}
	const tries = 2000
	for range tries {
		if conn, err := dialer.Dial("tcp4", site.String()); err == nil {
			held = append(held, conn)
			if _, err := io.WriteString(conn, "GET /download HTTP/1.0\r\n\r\n"); err != nil {
				return err
			}
		}
	}
	fmt.Printf("opened %d of %d\n", len(held), tries)
	return nil
}
