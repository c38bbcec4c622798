package minihttp

import (
	"fmt"
	"io"
)

// Stream is the body of a success whose length is not known. The response begins with the first write.
type Stream struct {
	conn io.Writer
	head string
}

// NewStream returns a stream that has yet to begin.
func NewStream(conn io.Writer) *Stream {
	return &Stream{conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"}
}

// Begun reports whether it is too late for another status.
func (s *Stream) Begun() bool { return s.head == "" }

// Write sends one chunk, which must not be empty.
func (s *Stream) Write(p []byte) (int, error) {
	_, err := fmt.Fprintf(s.conn, "%s%x\r\n%s\r\n", s.head, len(p), p)
	if s.head = ""; err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close says that the body is whole.
func (s *Stream) Close() error {
	_, err := s.Write(nil)
	return err
}
