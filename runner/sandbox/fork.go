package sandbox

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
)

const (
	// forkPoll is how long a request for forks is held, before its sender is told to ask again.
	forkPoll = 500 * time.Millisecond
	// replyKept is how long an answer waits to be fetched.
	replyKept = time.Minute
)

var errForkAsked = errors.New("it is to be forked")

// forkQueue gathers the requests that come while a snapshot is being taken, so that they share the next.
type forkQueue struct {
	// asked holds a token while there may be waiting requests.
	asked chan struct{}

	mu      sync.Mutex
	known   map[string]*forkRequest // by the incarnation of its first fork
	waiting []*forkRequest
}

type forkRequest struct {
	forks []ledger.Fork
	// done is closed once reply is set.
	done  chan struct{}
	reply queue.ForkReply
}

func newForkQueue() forkQueue {
	return forkQueue{asked: make(chan struct{}, 1), known: map[string]*forkRequest{}}
}

// Fork asks for copies of the sandbox. It is to be repeated until the reply is done, or the sandbox has left.
func (s *Sandbox) Fork(forks []ledger.Fork) queue.ForkReply {
	if len(forks) == 0 {
		return queue.ForkReply{Done: true}
	}
	r := s.forks.add(forks)
	select {
	case <-r.done:
		return r.reply
	case <-time.After(forkPoll):
		return queue.ForkReply{}
	}
}

func (q *forkQueue) add(forks []ledger.Fork) *forkRequest {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r := q.known[forks[0].Incarnation]; r != nil {
		return r
	}
	r := &forkRequest{forks: forks, done: make(chan struct{})}
	q.known[forks[0].Incarnation], q.waiting = r, append(q.waiting, r)
	select {
	case q.asked <- struct{}{}:
	default:
	}
	return r
}

func (q *forkQueue) take() (requests []*forkRequest) {
	q.mu.Lock()
	defer q.mu.Unlock()
	requests, q.waiting = q.waiting, nil
	return requests
}

func (q *forkQueue) answer(r *forkRequest, reply queue.ForkReply) {
	r.reply = reply
	close(r.done)
	time.AfterFunc(replyKept, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		delete(q.known, r.forks[0].Incarnation)
	})
}

// fork serves the waiting requests. After a drain it leaves them unanswered, and their senders fork the sleeping sandbox.
func (s *Sandbox) fork(ctx context.Context) {
	requests := s.forks.take()
	var forks []ledger.Fork
	for _, r := range requests {
		forks = append(forks, r.forks...)
	}
	if len(forks) == 0 {
		return
	}
	_, end := s.idle.begin()
	defer end()
	running, stop := s.UntilStopped(ctx)
	defer stop()
	copying, done := s.Within(running, s.TransferTimeout(), "it was not saved")
	defer done()
	errs := s.Snapshots.Fork(ctx, copying, forks)
	for _, r := range requests {
		err := cmp.Or(errs[:len(r.forks)]...)
		if errs = errs[len(r.forks):]; err == nil || running.Err() == nil {
			s.forks.answer(r, s.replyTo(err))
		}
	}
}

func (s *Sandbox) replyTo(err error) queue.ForkReply {
	if err == nil {
		return queue.ForkReply{Done: true}
	}
	return queue.ForkReply{Done: true, Error: s.Mask.String(err.Error()), Full: errors.Is(err, checkpoint.ErrFull) || errors.Is(err, ledger.ErrFull)}
}
