package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Streams connects a process to the caller. Any field may be left zero.
type Streams struct {
	// Stdin is sent to the process, and its end closes the process's input.
	// A Read that blocks outlives the call.
	Stdin io.Reader
	// Stdout also gets all that a terminal shows. The process waits for a slow writer.
	Stdout, Stderr io.Writer
	// Resize changes the size of the process's terminal.
	Resize <-chan schemas.Terminal
	// Signals are sent to the process, as by [Sandbox.Signal].
	Signals <-chan string

	// Offset is how many bytes to leave out, of both streams together: those
	// that an earlier call received or was told of by Skipped.
	Offset int64
	// Skipped is told how many bytes were too old to be kept. Without it, that is [ErrOutputLost].
	Skipped func(bytes int64)
}

// Attach connects a background process to streams, from the start of its
// output, and returns how it ended. Ending ctx leaves the process running.
//
// After a dropped connection it resumes with no output lost or seen twice. If
// input was lost on the way it fails, unless that was typed on a terminal.
func (s *Sandbox) Attach(ctx context.Context, process string, streams Streams) (schemas.Exit, error) {
	route, err := processPath(process, "/attach")
	if err != nil {
		return schemas.Exit{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel(nil)
	wg.Go(func() { s.forwardSignals(ctx, process, streams.Signals) })

	a := attachment{Streams: streams, sandbox: s, process: process, route: route, input: newInput(ctx, streams, cancel)}
	err = s.client.retry(ctx, s.client.followPatience, false, func(recovered func()) error { return a.connect(ctx, recovered) })
	if unread, ok := errors.AsType[stdinError](context.Cause(ctx)); ok && err != nil {
		err = unread
	}
	return a.exit, err
}

// forwardSignals goes around the socket, where a signal could wait behind input that is not being read.
func (s *Sandbox) forwardSignals(ctx context.Context, process string, signals <-chan string) {
	for {
		select {
		case <-ctx.Done():
			return
		case signal, open := <-signals:
			if !open {
				return
			}
			_ = s.Signal(ctx, process, signal) // the process has ended, or the attachment gets the same error
		}
	}
}

// attachment is what lasts from one connection of an Attach to the next.
type attachment struct {
	Streams
	sandbox        *Sandbox
	process, route string
	input          *input
	connected      bool // at least once
	exit           schemas.Exit
}

// connect serves one connection, until the process ends or the connection does.
func (a *attachment) connect(ctx context.Context, recovered func()) error {
	conn, err := a.sandbox.openSocket(ctx, request{path: a.route, query: url.Values{"offset": {strconv.FormatInt(a.Offset, 10)}}})
	if errors.Is(err, ErrNoRoom) || !a.connected && errors.Is(err, ErrUnavailable) {
		return backoff.Permanent(err)
	} else if err != nil {
		return err
	}
	defer conn.drop()
	if err := a.checkInput(ctx, conn); err != nil {
		return err
	}
	a.connected = true

	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() { a.input.send(ctx, conn) })

	opened, from := time.Now(), a.Offset
	err = a.receive(ctx, conn)
	if a.Offset > from || time.Since(opened) > stableAfter {
		recovered()
	}
	return err
}

// checkInput fails if the process has not had all that was sent to it.
func (a *attachment) checkInput(ctx context.Context, conn *socket) error {
	arrived, _ := strconv.ParseInt(conn.header.Get("Rekindle-Stdin-Bytes"), 10, 64) // if unknown, none
	if a.input.resume(arrived) {
		return nil
	}
	process, err := a.sandbox.Process(ctx, a.process)
	if err == nil && !process.Terminal {
		err = errors.New("the connection dropped, and some of the command's input was lost with it")
	}
	return err
}

func (a *attachment) receive(ctx context.Context, conn *socket) error {
	for {
		data, control, err := conn.receive(ctx)
		switch {
		case err != nil:
		case control == nil:
			err = a.deliver(data)
		case control.Type == schemas.ControlSkip:
			err = a.skip(control.Offset)
		case control.Type == schemas.ControlExit && control.Exit != nil:
			a.exit = *control.Exit
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// deliver writes a message's data to the stream that its first byte names.
func (a *attachment) deliver(message []byte) error {
	const stderr = 2
	if len(message) == 0 {
		return nil
	}
	w, data := a.Stdout, message[1:]
	if message[0] == stderr {
		w = a.Stderr
	}
	if w != nil {
		if _, err := w.Write(data); err != nil {
			return backoff.Permanent(fmt.Errorf("write the command's output: %w", err))
		}
	}
	a.Offset += int64(len(data))
	return nil
}

func (a *attachment) skip(to int64) error {
	if a.Skipped == nil {
		return &OutputLostError{Bytes: to - a.Offset}
	}
	a.Skipped(to - a.Offset)
	a.Offset = to
	return nil
}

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
// closes the process's input, which would make truncated input look complete.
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
	// These may have been lost with the last connection.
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
