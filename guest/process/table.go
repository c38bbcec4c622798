// Package process keeps a guest's table of processes, for the init and for simulated guests.
//
// A process belongs to the table, and not to the control connection on which it was started.
// Without a connection it runs on, until its unacknowledged output fills the window of its
// [proto.Channel]. It is forgotten once the host has acknowledged its exit.
package process

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Process is a command that has started.
type Process interface {
	// WriteCloser is its standard input. A write may block for as long as the command lives.
	io.WriteCloser
	Signal(syscall.Signal)
	Resize(proto.TerminalSize)
	// Wait returns once the command has ended, and has sent all that it had to say.
	Wait() proto.Exit
}

// Table serves the Run and Attach calls.
type Table struct {
	start func(proto.Command, *Host) (Process, error)

	mu      sync.Mutex
	entries map[proto.ProcessID]*entry
}

// NewTable returns a table whose commands are started by start, which may use the host at once.
func NewTable(start func(proto.Command, *Host) (Process, error)) *Table {
	return &Table{start: start, entries: map[proto.ProcessID]*entry{}}
}

// entry is a process, and the guest's end of its channel.
type entry struct {
	Process
	id   proto.ProcessID
	host *Host
	// launch starts the process the first time that it is called.
	launch func() error
	// input holds a piece, and after it perhaps a nil for the end. The host sends no more until it is asked.
	input      chan []byte
	inputEnded bool
}

// Run serves a Run call. A repeated one attaches to the process that the first started.
func (t *Table) Run(cmd proto.Command, stream *proto.Stream) error {
	return t.serve(t.enter(cmd, proto.ChannelState{}), stream)
}

// Restore starts a command that goes on with an earlier one's channel. It is for a simulated
// guest, whose snapshots cannot hold the table itself.
func (t *Table) Restore(cmd proto.Command, channel proto.ChannelState) error {
	return t.enter(cmd, channel).launch()
}

// enter returns the entry of a command, which it makes if there is none.
func (t *Table) enter(cmd proto.Command, channel proto.ChannelState) *entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[cmd.ID]
	if e == nil {
		e = &entry{id: cmd.ID, host: newHost(proto.RestoreChannel(channel)), input: make(chan []byte, 2)}
		e.launch = sync.OnceValue(func() (err error) {
			if e.Process, err = t.start(cmd, e.host); err == nil {
				go e.feed()
				go func() { e.host.exit(e.Wait()) }()
			}
			return err
		})
		t.entries[cmd.ID] = e
	}
	return e
}

// Attach serves an Attach call.
func (t *Table) Attach(id proto.ProcessID, stream *proto.Stream) error {
	t.mu.Lock()
	e := t.entries[id]
	t.mu.Unlock()
	if e == nil {
		return fmt.Errorf("attach to process %d: %w", id, syscall.ESRCH)
	}
	return t.serve(e, stream)
}

// serve leaves the process as it is if the stream breaks.
func (t *Table) serve(e *entry, stream *proto.Stream) error {
	if err := e.launch(); err != nil {
		t.forget(e)
		return err
	}
	if err := stream.SendDone(nil); err != nil {
		return err
	}
	if err := e.host.channel.Carry(stream, e.deliver); err != nil {
		return err
	}
	t.forget(e)
	return nil
}

func (t *Table) forget(e *entry) {
	e.host.close()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.entries, e.id)
}

// Close fails whatever waits for the host. It is for a guest that ends without its Go process.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		e.host.close()
	}
}

// deliver carries out a frame from the host, without waiting for the command.
func (e *entry) deliver(frame proto.Frame) error {
	switch {
	case frame.Kind == proto.KindSignal && len(frame.Payload) == 1:
		e.Signal(syscall.Signal(frame.Payload[0]))
	case frame.Kind == proto.KindResize:
		var size proto.TerminalSize
		if err := frame.Decode(&size); err != nil {
			return err
		}
		e.Resize(size)
	case frame.Kind == proto.KindData:
		e.input <- bytes.Clone(frame.Payload)
	case frame.Kind == proto.KindEnd && !e.inputEnded:
		e.inputEnded = true
		e.input <- nil
	case frame.Kind == proto.KindDone:
		e.host.answers <- frame.Outcome()
	}
	return nil
}

// feed writes each piece of input, and asks for the next. A failed write means that the
// command wants no more, which is its right.
func (e *entry) feed() {
	for stdin := io.Writer(e.Process); ; {
		select {
		case <-e.host.closed:
			return
		case piece := <-e.input:
			if piece == nil {
				_, stdin = e.Close(), io.Discard
				continue
			}
			_, _ = stdin.Write(piece)
			_ = e.host.Send(proto.KindReady, nil) // it fails only after the exit
		}
	}
}
