package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"time"
)

// call says what comes of calling each target, which is written as "tcp/HOST:PORT".
func call(targets []string) {
	for _, target := range targets {
		answer, err := exchange(target)
		lookup, failed := errors.AsType[*net.DNSError](err)
		switch {
		case err == nil:
			fmt.Println(target, "says", answer)
		case errors.Is(err, syscall.ECONNREFUSED), failed && lookup.IsNotFound:
			fmt.Println(target, "is refused")
		default:
			fmt.Println(target, "failed:", err)
		}
	}
}

func exchange(target string) (string, error) {
	protocol, address, _ := strings.Cut(target, "/")
	conn, err := net.Dial(protocol+"4", address)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }() // the answer has been read
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return "", err
	}
	if protocol == "udp" {
		if _, err := io.WriteString(conn, "?"); err != nil {
			return "", err
		}
	}
	answer := make([]byte, len("hello"))
	_, err = io.ReadFull(conn, answer)
	return string(answer), err
}
