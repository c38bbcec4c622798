package agent

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/internal/account"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// output is the reading end of a command's stdout or stderr.
type output struct {
	kind proto.Kind
	pipe *os.File
}

// newOutput also returns the writing end. The pipe is the user's, who could not
// otherwise open it again as /dev/stdout.
func newOutput(kind proto.Kind, user account.Account) (output, *os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return output{}, nil, err
	}
	if err := w.Chown(int(user.UID), int(user.GID)); err != nil {
		return output{}, nil, errors.Join(err, r.Close(), w.Close())
	}
	return output{kind: kind, pipe: r}, w, nil
}

// forward sends the output until its end, or that which is written by the time of finish.
func (o output) forward(stream *proto.Stream) error {
	w := stream.Writer(o.kind)
	_, err := io.Copy(w, o.pipe)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	if err := o.pipe.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	unread, err := unix.IoctlGetInt(int(o.pipe.Fd()), unix.TIOCINQ)
	if err != nil {
		return err
	}
	_, err = io.CopyN(w, o.pipe, int64(unread))
	return err
}

// finish stops the wait for more output. The pipe itself may never end: a
// process outside the command can hold it open.
func (o output) finish() error { return o.pipe.SetReadDeadline(time.Unix(1, 0)) }
