package qemu

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"sync"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

// link speaks the protocol of QEMU's socket network: each frame follows its
// length, in four big-endian bytes.
type link struct {
	readMu sync.Mutex
	r      *bufio.Reader

	writeMu sync.Mutex
	w       io.Writer
	out     []byte
}

const lengthBytes = 4

func newLink(stream io.ReadWriter) *link {
	return &link{r: bufio.NewReaderSize(stream, 32<<10), w: stream}
}

// ReadFrame drops a frame that is too long for the buffer, as a network would.
func (l *link) ReadFrame(buf []byte) (int, error) {
	l.readMu.Lock()
	defer l.readMu.Unlock()
	for {
		var length [lengthBytes]byte
		if _, err := io.ReadFull(l.r, length[:]); err != nil {
			return 0, err
		}
		n := int(binary.BigEndian.Uint32(length[:]))
		if n <= len(buf) {
			return io.ReadFull(l.r, buf[:n])
		}
		if _, err := l.r.Discard(n); err != nil {
			return 0, err
		}
	}
}

func (l *link) WriteFrame(frame []byte) error {
	if len(frame) > driver.MaxFrame { // QEMU would hang up for good
		return fmt.Errorf("write a frame of %d bytes: the limit is %d", len(frame), driver.MaxFrame)
	}
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.out = append(binary.BigEndian.AppendUint32(l.out[:0], uint32(len(frame))), frame...)
	_, err := l.w.Write(l.out)
	return err
}
