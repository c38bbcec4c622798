package process

import (
	"context"
	"sync"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// Host is the runner, as one process sees it. It is safe for concurrent use.
type Host struct {
	// Sender sends output and events. It fails only once the process has ended.
	proto.Sender
	channel *proto.Channel

	// asking is held from a question to its answer.
	asking  sync.Mutex
	answers chan error

	closed  chan struct{}
	closing sync.Once
}

func newHost(channel *proto.Channel) *Host {
	return &Host{Sender: channel.Sender, channel: channel, answers: make(chan error, 1), closed: make(chan struct{})}
}

// Ask sends a checkpoint or a result, and returns the runner's answer. It waits through
// any number of control connections.
func (h *Host) Ask(kind proto.Kind, document []byte) error {
	h.asking.Lock()
	defer h.asking.Unlock()
	if err := h.Send(kind, document); err != nil {
		return err
	}
	select {
	case outcome := <-h.answers:
		return outcome
	case <-h.closed:
		return proto.ErrClosed
	}
}

// ChannelState is for [Table.Restore].
func (h *Host) ChannelState() proto.ChannelState {
	release, _ := h.channel.Hold(context.Background())
	defer release()
	return h.channel.State()
}

// Forgotten is closed once the runner has acknowledged the exit, or the table is closed.
func (h *Host) Forgotten() <-chan struct{} { return h.closed }

// exit sends the last frame, once no question is open.
func (h *Host) exit(exit proto.Exit) {
	h.asking.Lock()
	defer h.asking.Unlock()
	_ = h.SendJSON(proto.KindExit, exit) // it fails only if the table is closed
}

func (h *Host) close() {
	h.closing.Do(func() {
		h.channel.Close()
		close(h.closed)
	})
}
