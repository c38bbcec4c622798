package proto

import (
	"encoding/binary"
	"io"
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// The parts of yamux's wire format that the filter needs. A header is a version,
// a type, two bytes of flags, four of stream id and four of length.
const (
	muxHeaderSize   = 12
	muxData         = 0
	muxWindowUpdate = 1
	muxSYN          = 1

	// muxWindow is how many unread bytes a stream may hold.
	muxWindow = 256 << 10
)

// muxFrameRate is how many yamux frames are read in a second. It allows over a
// gigabyte of data, and keeps a flood of empty frames from taking a whole CPU.
const muxFrameRate = 20_000

// muxFilter stands between a guest and yamux, which trusts its peer: it starts a
// goroutine for each ping, buffers streams that nobody accepted, and holds a
// stream's lock for as long as a frame's body takes to arrive. The filter passes
// on only whole frames that belong to the host's own streams.
type muxFilter struct {
	io.ReadWriteCloser
	pace   *rate.Limiter
	frame  []byte
	unread []byte
}

func newMuxFilter(conn io.ReadWriteCloser) *muxFilter {
	return &muxFilter{ReadWriteCloser: conn, pace: rate.NewLimiter(muxFrameRate, muxFrameRate/10)}
}

func (f *muxFilter) Read(p []byte) (int, error) {
	if len(f.unread) == 0 {
		if err := f.readFrame(); err != nil {
			return 0, err
		}
		f.unread = f.frame
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}

func (f *muxFilter) readFrame() error {
	time.Sleep(f.pace.Reserve().Delay())
	f.frame = slices.Grow(f.frame[:0], muxHeaderSize)[:muxHeaderSize]
	if _, err := io.ReadFull(f.ReadWriteCloser, f.frame); err != nil {
		return err
	}
	size, err := bodySize(f.frame)
	if err != nil {
		return err
	}
	f.frame = slices.Grow(f.frame, size)[:muxHeaderSize+size]
	_, err = io.ReadFull(f.ReadWriteCloser, f.frame[muxHeaderSize:])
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
	case length > muxWindow:
		return 0, Violationf("a frame of %d bytes exceeds the window", length)
	}
	return int(length), nil
}
