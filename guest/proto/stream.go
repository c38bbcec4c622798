package proto

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// ErrViolation is wrapped by the errors for anything that the protocol forbids.
var ErrViolation = errors.New("protocol violation")

// ErrBroken is wrapped by the errors of a stream that ended in mid-call.
var ErrBroken = errors.New("control stream broken")

// Violationf returns an error that wraps [ErrViolation].
func Violationf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrViolation, fmt.Sprintf(format, args...))
}

// A frame is its kind, its payload's length in four big-endian bytes, and the payload.
const headerSize = 5

// maxErrorText keeps an Error within its frame however JSON escapes it.
const maxErrorText = 2 << 10

// Frame is one message of a call.
type Frame struct {
	Kind Kind
	// Payload is valid until the stream's next Receive.
	Payload []byte
}

// Decode parses the payload as JSON.
func (f Frame) Decode(v any) error {
	if err := json.Unmarshal(f.Payload, v); err != nil {
		return Violationf("frame of kind %d is malformed", f.Kind)
	}
	return nil
}

// Outcome reads a frame that has to be Done: nil, or the [*Error] it reports.
func (f Frame) Outcome() error {
	if f.Kind != KindDone {
		return f.Unexpected()
	}
	if len(f.Payload) == 0 {
		return nil
	}
	reported := new(Error)
	if err := f.Decode(reported); err != nil {
		return err
	}
	return reported
}

// Unexpected returns the error for a frame that has no place where it came.
func (f Frame) Unexpected() error {
	return Violationf("unexpected frame of kind %d", f.Kind)
}

func (f Frame) size() int64 { return headerSize + int64(len(f.Payload)) }

func (f Frame) appendTo(buf []byte) []byte {
	return append(binary.BigEndian.AppendUint32(append(buf, byte(f.Kind)), uint32(len(f.Payload))), f.Payload...)
}

// Sender is the sending half of a [Stream] or a [Channel]. It is safe for concurrent use.
type Sender struct{ send func(Frame) error }

// Send sends one frame.
func (s Sender) Send(kind Kind, payload []byte) error {
	if len(payload) > kind.limit() {
		return Permanentf("a message of %d bytes exceeds the limit of %d", len(payload), kind.limit())
	}
	return s.send(Frame{kind, payload})
}

// SendJSON sends v as one frame.
func (s Sender) SendJSON(kind Kind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return s.Send(kind, payload)
}

// SendDone reports an outcome, which is nil for success.
func (s Sender) SendDone(outcome error) error {
	if outcome == nil {
		return s.Send(KindDone, nil)
	}
	report := Error{Message: Truncate(outcome.Error(), maxErrorText)}
	if known, ok := errors.AsType[*Error](outcome); ok {
		report.Permanent, report.ExitCode = known.Permanent, known.ExitCode
	}
	report.Errno, _ = errors.AsType[syscall.Errno](outcome)
	return s.SendJSON(KindDone, report)
}

// Stream is one call. Many goroutines may send on it, and one may receive.
type Stream struct {
	Sender
	// Connected is set for a [Handler], and ends with the control connection.
	Connected context.Context

	conn net.Conn
	// expectRequest is true for a guest's first frame. The host thus never
	// allocates what only a request may need.
	expectRequest bool
	in            []byte

	sending sync.Mutex
	out     []byte
}

func newStream(conn net.Conn) *Stream {
	s := &Stream{conn: conn}
	s.send = s.writeFrame
	return s
}

func (s *Stream) writeFrame(frame Frame) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.out = frame.appendTo(s.out[:0])
	_, err := s.conn.Write(s.out)
	return broken(err)
}

// writeFrames writes frames that are already encoded.
func (s *Stream) writeFrames(frames []byte) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	_, err := s.conn.Write(frames)
	return broken(err)
}

// Receive reads one frame, having checked its size against its kind's limit.
func (s *Stream) Receive() (Frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(s.conn, header[:]); err != nil {
		return Frame{}, broken(err)
	}
	frame, size := Frame{Kind: Kind(header[0])}, binary.BigEndian.Uint32(header[1:])
	if frame.Kind.limit() < 0 || frame.Kind.isRequest() != s.expectRequest {
		return Frame{}, frame.Unexpected()
	}
	if int64(size) > int64(frame.Kind.limit()) {
		return Frame{}, Violationf("frame of kind %d has %d bytes", frame.Kind, size)
	}
	s.expectRequest = false
	s.in = slices.Grow(s.in[:0], int(size))[:size]
	if _, err := io.ReadFull(s.conn, s.in); err != nil {
		return Frame{}, broken(err)
	}
	frame.Payload = s.in
	return frame, nil
}

// ReceiveDone reads a frame and returns its [Frame.Outcome].
func (s *Stream) ReceiveDone() error {
	frame, err := s.Receive()
	if err != nil {
		return err
	}
	return frame.Outcome()
}

// Close ends this side of the call, and fails any Send or Receive that waits
// for the other side. It can be repeated.
func (s *Stream) Close() error {
	// yamux closes only the sending half, hence the deadline.
	return errors.Join(s.conn.SetDeadline(time.Unix(1, 0)), s.conn.Close())
}

// CloseOnHangUp serves a call in which the host has nothing more to send. A host
// that has given up reads no more, and only closing fails the blocked write.
func (s *Stream) CloseOnHangUp() (closed <-chan struct{}) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = s.Receive()
		_ = s.Close()
	}()
	return done
}

// broken hides the cause from errors.Is: an io.EOF in mid-call must never pass
// for the end of the content.
func broken(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrBroken, cause.Error())
}

// Truncate returns text as valid UTF-8 of at most limit bytes.
func Truncate(text string, limit int) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// Writer returns a writer that sends its bytes as frames of the given kind.
func (s Sender) Writer(kind Kind) io.Writer { return frameWriter{s, kind} }

type frameWriter struct {
	sender Sender
	kind   Kind
}

func (w frameWriter) Write(p []byte) (int, error) {
	written := 0
	for piece := range slices.Chunk(p, MaxData) {
		if err := w.sender.Send(w.kind, piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// Reader returns a reader of the Data frames up to End, where alone it gives io.EOF. A sender
// that has no content to give says why, in a Done.
func (s *Stream) Reader() io.Reader { return &dataReader{stream: s} }

type dataReader struct {
	stream *Stream
	rest   []byte
	err    error
}

func (r *dataReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		switch frame, err := r.stream.Receive(); {
		case err != nil:
			r.err = err
		case frame.Kind == KindData:
			r.rest = frame.Payload
		case frame.Kind == KindEnd:
			r.err = io.EOF
		default:
			r.err = cmp.Or(frame.Outcome(), frame.Unexpected())
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// Drain reads the rest of an upload, since the host hears of a failure only
// once it has sent everything. If the stream is broken, nobody is left to tell.
func Drain(upload io.Reader) { _, _ = io.Copy(io.Discard, upload) }
