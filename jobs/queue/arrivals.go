package queue

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// arrivals wakes the followers of a subject when a message has been stored on it.
// One consumer, of headers alone, serves all the followers of a stream in a process.
type arrivals struct {
	stream jetstream.Stream

	starting sync.Mutex
	consumer jetstream.ConsumeContext

	mu        sync.Mutex
	watches   map[string]*watch
	followers int
}

// watch is one subject that has followers. Its fields are guarded by its arrivals.
type watch struct {
	of        *arrivals
	followers int
	seq       uint64
	arrived   chan struct{}
}

// Listen readies the queue for followers, who would otherwise see what is new only as they poll.
func (q *Queue) Listen(ctx context.Context) error {
	for _, l := range []*Log{q.EventLog, q.OutputLog} {
		if err := q.call(ctx, l.arrivals.start); err != nil {
			return fmt.Errorf("follow %s: %w", l.Name, err)
		}
	}
	return nil
}

func (a *arrivals) start(ctx context.Context) error {
	a.starting.Lock()
	defer a.starting.Unlock()
	if a.consumer != nil {
		return nil
	}
	consumer, err := a.stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverNewPolicy, HeadersOnly: true, InactiveThreshold: 15 * time.Second,
	})
	if err == nil {
		a.consumer, err = consumer.Consume(a.announce, jetstream.PullExpiry(5*time.Second))
	}
	return err
}

func (a *arrivals) stop() {
	a.starting.Lock()
	defer a.starting.Unlock()
	if a.consumer != nil {
		a.consumer.Stop()
	}
}

func (a *arrivals) announce(msg jetstream.Msg) {
	a.mu.Lock()
	defer a.mu.Unlock()
	w := a.watches[msg.Subject()]
	if w == nil {
		return
	}
	if meta, err := msg.Metadata(); err == nil {
		close(w.arrived)
		w.seq, w.arrived = meta.Sequence.Stream, make(chan struct{})
	}
}

func (a *arrivals) watch(subject string) (_ *watch, leave func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	w := a.watches[subject]
	if w == nil {
		w = &watch{of: a, arrived: make(chan struct{})}
		a.watches[subject] = w
	}
	w.followers++
	a.followers++
	return w, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.followers--
		if w.followers--; w.followers == 0 {
			delete(a.watches, subject)
		}
	}
}

// newest returns the cursor of the last message that arrived, or 0, and a channel that the next one closes.
func (w *watch) newest() (uint64, <-chan struct{}) {
	w.of.mu.Lock()
	defer w.of.mu.Unlock()
	return w.seq, w.arrived
}

// pollInterval is how often a follower looks although nothing has woken it, in case the
// consumer has missed a message in an outage. All of them together look 500 times a second at most.
func (a *arrivals) pollInterval() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return max(2*time.Second, time.Duration(a.followers)*2*time.Millisecond)
}

// PollInterval is how often each follower of events may ask a store, given how many there are.
func (q *Queue) PollInterval() time.Duration { return q.EventLog.arrivals.pollInterval() }
