package agent

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/guest/process"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// progressInterval is the least time between two progress frames, except for
// one that a checkpoint, a result or the exit pushes ahead of itself.
const progressInterval = 50 * time.Millisecond

var errNoCommand = errors.New("the task's command is not running")

// reporter passes on to the host what a command says on the task's socket.
type reporter struct {
	host *process.Host
	// asking is held from a checkpoint or a result until all that it brings about is done.
	asking sync.Mutex
	// started is closed once the command runs. Until then the host is not listening.
	started, closed chan struct{}

	// newest is the progress yet to be sent, and changed says that there is some.
	newest   atomic.Pointer[proto.Progress]
	changed  chan struct{}
	flushing sync.Mutex
}

func newReporter(host *process.Host) *reporter {
	return &reporter{host: host, started: make(chan struct{}), closed: make(chan struct{}), changed: make(chan struct{}, 1)}
}

// start says that the command runs.
func (r *reporter) start() {
	close(r.started)
	go r.pump()
}

// close refuses further requests, waits for one that is under way, and sends the last progress.
func (r *reporter) close() {
	close(r.closed)
	r.asking.Lock()
	defer r.asking.Unlock()
	r.flush()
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
		warn("send progress", r.host.SendJSON(proto.KindProgress, p))
	}
}

// ask sends a checkpoint or a result, and returns the host's answer.
func (r *reporter) ask(kind proto.Kind, document []byte) error {
	select {
	case <-r.started:
	case <-r.closed:
	}
	r.asking.Lock()
	defer r.asking.Unlock()
	select {
	case <-r.closed:
		return errNoCommand
	default:
	}
	r.flush()
	if err := r.host.Ask(kind, document); err != nil || kind != proto.KindCheckpoint {
		return err
	}
	// Under the lock, so that the file follows the order of the checkpoints.
	if err := writeState(document); err != nil {
		return fmt.Errorf("the checkpoint is stored, but its state file is stale: %w", err)
	}
	return nil
}
