package agent

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// progressInterval is the least time between two progress frames, except for
// one that a checkpoint, a result or the exit pushes ahead of itself.
const progressInterval = 50 * time.Millisecond

var errNoCommand = errors.New("the task's command is not running")

// reporter sends what a command says on its socket along the command's call.
type reporter struct {
	stream *proto.Stream
	// answers carries the host's outcomes, and is closed when the call ends.
	answers chan error
	// turn is a lock for asking the host, which is free from open to close.
	turn    chan struct{}
	closed  chan struct{}
	opened  bool
	closing sync.Once

	// newest is the progress yet to be sent, and changed says that there is some.
	newest   atomic.Pointer[proto.Progress]
	changed  chan struct{}
	flushing sync.Mutex
	pumping  sync.WaitGroup
}

func newReporter(stream *proto.Stream) *reporter {
	return &reporter{
		stream:  stream,
		answers: make(chan error, 1),
		turn:    make(chan struct{}, 1),
		closed:  make(chan struct{}),
		changed: make(chan struct{}, 1),
	}
}

// open lets frames flow.
func (r *reporter) open() {
	r.opened = true
	r.turn <- struct{}{}
	r.pumping.Go(r.pump)
}

// close waits for a request that is under way, and sends the last progress.
func (r *reporter) close() {
	r.closing.Do(func() {
		close(r.closed)
		if r.opened {
			<-r.turn
			r.pumping.Wait()
			r.flush()
		}
	})
}

// progress never blocks.
func (r *reporter) progress(p proto.Progress) {
	r.newest.Store(&p)
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *reporter) pump() {
	for {
		select {
		case <-r.changed:
			r.flush()
		case <-r.closed:
			return
		}
		select {
		case <-time.After(progressInterval):
		case <-r.closed:
			return
		}
	}
}

func (r *reporter) flush() {
	r.flushing.Lock()
	defer r.flushing.Unlock()
	if p := r.newest.Swap(nil); p != nil {
		warn("send progress", r.stream.SendJSON(proto.KindProgress, p))
	}
}

// ask sends a checkpoint or a result, and returns the host's answer.
func (r *reporter) ask(kind proto.Kind, document []byte) error {
	select {
	case <-r.turn:
		defer func() { r.turn <- struct{}{} }()
	case <-r.closed:
		return errNoCommand
	}
	r.flush()
	if err := r.stream.Send(kind, document); err != nil {
		return err
	}
	outcome, ok := <-r.answers
	if !ok {
		return errors.New("the runner has gone")
	}
	if outcome != nil || kind != proto.KindCheckpoint {
		return outcome
	}
	// Within the turn, so that the file follows the order of the checkpoints.
	if err := writeState(document); err != nil {
		return fmt.Errorf("the checkpoint is stored, but its state file is stale: %w", err)
	}
	return nil
}
