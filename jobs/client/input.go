package client

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/rekindle-vm/rekindle/schemas"
)

// stdinError is a failure to read the caller's input.
type stdinError struct{ cause error }

func (e stdinError) Error() string { return "read the command's input: " + e.cause.Error() }
func (e stdinError) Unwrap() error { return e.cause }

// input sends a process what the caller gives it, over one connection after another.
type input struct {
	pieces <-chan []byte // nil if there is none, or no more
	resize <-chan schemas.Terminal

	pending []byte // the piece being sent
	sent    int64  // what the process's count of input should be, without pending
	size    *schemas.Terminal
	ended   bool
}

// newInput starts to read streams.Stdin. If that fails it calls fail, and never
// closes the process's input, which would pass a part off as the whole.
func newInput(ctx context.Context, streams Streams, fail context.CancelCauseFunc) *input {
	if streams.Stdin == nil {
		return &input{resize: streams.Resize}
	}
	pieces := make(chan []byte)
	go func() {
		for buf := make([]byte, pieceSize); ctx.Err() == nil; {
			n, err := streams.Stdin.Read(buf)
			if n > 0 {
				select {
				case pieces <- bytes.Clone(buf[:n]):
				case <-ctx.Done():
				}
			}
			if errors.Is(err, io.EOF) {
				close(pieces)
				return
			} else if err != nil {
				fail(stdinError{err})
			}
		}
	}()
	return &input{pieces: pieces, resize: streams.Resize}
}

// resume takes the process's count of input at a new connection, and reports
// whether all that was sent over earlier ones has arrived.
func (in *input) resume(arrived int64) (whole bool) {
	whole = arrived >= in.sent
	if whole { // a piece whose sending failed may have arrived all the same
		in.pending = in.pending[min(arrived-in.sent, int64(len(in.pending))):]
	}
	in.sent = arrived
	return whole
}

// send returns when ctx ends or the connection fails, which its reader finds out too.
func (in *input) send(ctx context.Context, conn *socket) {
	// The last connection may have taken these with it.
	err := in.sendSize(ctx, conn)
	if err == nil {
		err = in.sendPending(ctx, conn)
	}
	for err == nil {
		select {
		case <-ctx.Done():
			return
		case size, open := <-in.resize:
			if !open {
				in.resize = nil
				continue
			}
			in.size = &size
			err = in.sendSize(ctx, conn)
		case piece, open := <-in.pieces:
			if in.pending = piece; !open {
				in.pieces, in.ended = nil, true
			}
			err = in.sendPending(ctx, conn)
		}
	}
}

func (in *input) sendSize(ctx context.Context, conn *socket) error {
	if in.size == nil {
		return nil
	}
	return conn.sendControl(ctx, schemas.Control{Type: schemas.ControlResize, Terminal: in.size})
}

func (in *input) sendPending(ctx context.Context, conn *socket) error {
	if in.ended {
		return conn.sendControl(ctx, schemas.Control{Type: schemas.ControlEOF})
	}
	if len(in.pending) == 0 {
		return nil
	}
	if err := conn.sendData(ctx, in.pending); err != nil {
		return err
	}
	in.sent, in.pending = in.sent+int64(len(in.pending)), nil
	return nil
}
