package agent

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// output is the reading end of a command's stdout or stderr.
type output struct {
	kind proto.Kind
	pipe *os.File
}

// terminalBuffer is more than a terminal can hold, which it does not tell in full.
const terminalBuffer = 128 << 10

// forward sends the output until its end, or that which is written by the time of finish.
func (o output) forward(stream *proto.Stream) error {
	w := stream.Writer(o.kind)
	_, err := io.Copy(w, o.pipe)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return control(o.pipe, func(fd int) error { return flush(w, fd) })
	}
	if errors.Is(err, unix.EIO) { // how a terminal ends
		return nil
	}
	return err
}

// flush copies what can be read without waiting, but does not keep up with a writer.
func flush(w io.Writer, fd int) error {
	unread, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
	buf := make([]byte, 16<<10)
	for left := max(unread, terminalBuffer); left > 0 && err == nil; {
		n, _ := unix.Read(fd, buf) // Any failure means that there is no more.
		if n <= 0 {
			break
		}
		left -= n
		_, err = w.Write(buf[:n])
	}
	return err
}

// discard reads on, so that a lingering process is not killed for writing.
func (o output) discard() {
	_ = o.pipe.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, o.pipe)
	_ = o.pipe.Close()
}

// finish stops the wait for more output. The pipe itself may never end: a
// process outside the command can hold it open.
func (o output) finish() error { return o.pipe.SetReadDeadline(time.Unix(1, 0)) }
