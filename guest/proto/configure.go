package proto

import (
	"errors"
	"io"
	"sync/atomic"
	"syscall"
)

// ErrBlank answers any call that comes before a Configure has succeeded.
var ErrBlank = errors.New("the guest is not configured")

// Configurer serves the one Configure call of a guest's life.
type Configurer struct{ claimed atomic.Bool }

// Blank reports whether no task's data has entered yet.
func (c *Configurer) Blank() bool { return !c.claimed.Load() }

// Serve has setUp carry out the call, unless there has been one. Its restore
// is nil if no checkpoint's files follow.
func (c *Configurer) Serve(request Frame, stream *Stream, setUp func(config Config, restore io.Reader) error) error {
	var config Config
	if err := request.Decode(&config); err != nil {
		return err
	}
	var restore io.Reader
	if config.Restore {
		restore = stream.Reader()
		defer Drain(restore)
	}
	if c.claimed.Swap(true) {
		return errors.New("the guest is already configured")
	}
	err := setUp(config, restore)
	if errors.Is(err, syscall.ENOSPC) {
		return ErrNoRoom
	}
	return err
}

// Drain reads the rest of an upload, since the host hears of a failure only
// once it has sent everything. If the stream is broken, nobody is left to tell.
func Drain(upload io.Reader) { _, _ = io.Copy(io.Discard, upload) }
