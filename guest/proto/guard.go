package proto

import (
	"encoding/binary"
	"io"
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// The parts of yamux's wire format that the guard needs. A header is a version,
// a type, two bytes of flags, four of stream id and four of length.
const (
	muxHeaderSize   = 12
	muxData         = 0
	muxWindowUpdate = 1
	muxSYN          = 1

	// window is how many unread bytes a stream may hold.
	window = 256 << 10
)

// muxFrameRate is how many yamux frames are read in a second. It allows over a
// gigabyte of data, and keeps a flood of empty frames from taking a whole CPU.
const muxFrameRate = 20_000

// guard stands between a guest and yamux, which trusts its peer: it starts a
// goroutine for each ping, buffers streams that nobody accepted, and holds a
// stream's lock for as long as a frame's body takes to arrive. The guard passes
// on only whole frames that belong to the host's own streams.
type guard struct {
	io.ReadWriteCloser
	pace   *rate.Limiter
	frame  []byte
	unread []byte
}

func newGuard(conn io.ReadWriteCloser) *guard {
	return &guard{ReadWriteCloser: conn, pace: rate.NewLimiter(muxFrameRate, muxFrameRate/10)}
}

func (g *guard) Read(p []byte) (int, error) {
	if len(g.unread) == 0 {
		if err := g.readFrame(); err != nil {
			return 0, err
		}
		g.unread = g.frame
	}
	n := copy(p, g.unread)
	g.unread = g.unread[n:]
	return n, nil
}

func (g *guard) readFrame() error {
	time.Sleep(g.pace.Reserve().Delay())
	g.frame = slices.Grow(g.frame[:0], muxHeaderSize)[:muxHeaderSize]
	if _, err := io.ReadFull(g.ReadWriteCloser, g.frame); err != nil {
		return err
	}
	size, err := bodySize(g.frame)
	if err != nil {
		return err
	}
	g.frame = slices.Grow(g.frame, size)[:muxHeaderSize+size]
	_, err = io.ReadFull(g.ReadWriteCloser, g.frame[muxHeaderSize:])
	return err
}

// bodySize checks a yamux header, and returns how many bytes follow it.
func bodySize(header []byte) (int, error) {
	version, kind := header[0], header[1]
	flags, length := binary.BigEndian.Uint16(header[2:]), binary.BigEndian.Uint32(header[8:])
	switch {
	case version != 0 || (kind != muxData && kind != muxWindowUpdate):
		return 0, Violationf("unexpected bytes %q", header)
	case flags&muxSYN != 0:
		return 0, Violationf("the guest opened a stream")
	case kind == muxWindowUpdate:
		return 0, nil
	case length > window:
		return 0, Violationf("a frame of %d bytes exceeds the window", length)
	}
	return int(length), nil
}
