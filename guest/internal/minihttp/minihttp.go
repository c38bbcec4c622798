// Package minihttp is as much of an HTTP/1.1 server as the task's socket needs:
// one request a connection, with a small body. Linking net/http would add
// megabytes of TLS and HTTP/2 to the memory and the start of every VM.
package minihttp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const (
	maxLine    = 8 << 10
	maxHeaders = 100
)

// Errors in a request.
var (
	errMalformed = errors.New("malformed HTTP request")
	ErrTooLarge  = errors.New("request body too large")
)

// Request is a request whose body is yet to be read.
type Request struct {
	Method, Path, Query string

	conn             io.Writer
	in               *bufio.Reader
	length           uint64
	chunked, expects bool
}

// ReadRequest reads a request's line and headers.
func ReadRequest(conn io.ReadWriter) (*Request, error) {
	r := &Request{conn: conn, in: bufio.NewReaderSize(conn, maxLine)}
	line, err := r.line()
	words := strings.Fields(line)
	if err != nil || len(words) != 3 || !strings.HasPrefix(words[2], "HTTP/1.") {
		return nil, errMalformed
	}
	r.Method = words[0]
	r.Path, r.Query, _ = strings.Cut(words[1], "?")
	for range maxHeaders {
		if line, err = r.line(); err != nil {
			return nil, err
		}
		if line == "" {
			return r, nil
		}
		if !r.header(line) {
			break
		}
	}
	return nil, errMalformed
}

// header takes note of one header, and reports whether it is acceptable.
func (r *Request) header(line string) bool {
	name, value, ok := strings.Cut(strings.ToLower(line), ":")
	value = strings.TrimSpace(value)
	switch name {
	case "content-length":
		var err error
		r.length, err = strconv.ParseUint(value, 10, 63)
		return err == nil
	case "transfer-encoding":
		r.chunked = value == "chunked"
		return r.chunked
	case "expect":
		r.expects = value == "100-continue"
	}
	return ok
}

// Body reads the whole body, which may have limit bytes.
func (r *Request) Body(limit int) ([]byte, error) {
	if r.expects && r.length <= uint64(limit) {
		if _, err := io.WriteString(r.conn, "HTTP/1.1 100 Continue\r\n\r\n"); err != nil {
			return nil, err
		}
	}
	var body bytes.Buffer
	take := func(size uint64) error {
		if size > uint64(limit-body.Len()) {
			return ErrTooLarge
		}
		if _, err := io.CopyN(&body, r.in, int64(size)); err != nil {
			return errMalformed
		}
		return nil
	}
	var err error
	if r.chunked {
		err = r.chunks(take)
	} else {
		err = take(r.length)
	}
	return body.Bytes(), err
}

func (r *Request) chunks(take func(size uint64) error) error {
	for {
		line, err := r.line()
		if err != nil {
			return err
		}
		digits, _, _ := strings.Cut(line, ";")
		size, err := strconv.ParseUint(digits, 16, 63)
		if err != nil {
			return errMalformed
		}
		if size == 0 {
			return nil
		}
		if err := take(size); err != nil {
			return err
		}
		if end, err := r.line(); err != nil || end != "" {
			return errMalformed
		}
	}
}

func (r *Request) line() (string, error) {
	line, err := r.in.ReadSlice('\n')
	if err != nil {
		return "", errMalformed
	}
	return strings.TrimRight(string(line), "\r\n"), nil
}

// Respond writes a response with a status such as "404 Not Found", and a line
// of plain text unless that is empty.
func Respond(conn io.Writer, status, text string) error {
	body := "\r\n"
	if text != "" {
		body = fmt.Sprintf("Content-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\n\r\n%s\n", len(text)+1, text)
	}
	_, err := io.WriteString(conn, "HTTP/1.1 "+status+"\r\nConnection: close\r\n"+body)
	return err
}
