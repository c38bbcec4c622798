package queue

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Readers fetch pages straight from the stream. A consumer for each would cost NATS
// memory, timers and, on a cluster, a round of consensus.

const (
	pageMessages = 256
	pageBytes    = 128 << 10
	// replicaLag is the pause before asking again for what only the leader has so far.
	replicaLag = 20 * time.Millisecond
	// outagePause is the pause of a follower while NATS does not answer.
	outagePause = time.Second
)

// page is the next few messages on a subject.
type page struct {
	messages []message
	// more is how many follow them.
	more uint64
}

// read visits a task's messages after a cursor, until visit returns false. It waits for
// new ones, through outages too, until end is closed, and then stops at the last one stored.
func (l *Log) read(ctx context.Context, id string, after uint64, end <-chan struct{}, visit func(message) bool) error {
	w, leave := l.arrivals.watch(l.subject(id))
	defer leave()
	for {
		select {
		case <-end:
			newest, err := l.last(ctx, id)
			if err == nil {
				_, _, err = l.catchUp(ctx, id, after, newest.seq, func(msg message) bool { return msg.seq <= newest.seq && visit(msg) })
			}
			return err
		default:
		}
		newest, arrived := w.newest()
		reached, stopped, err := l.catchUp(ctx, id, after, newest, visit)
		if after = reached; stopped {
			return nil
		}
		pause := l.arrivals.pollInterval()
		if err != nil {
			pause = outagePause
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-end:
		case <-arrived:
		case <-time.After(pause):
		}
	}
}

// catchUp visits what is stored after a cursor, and does not return before the goal,
// a cursor that is known to have been stored. It returns the last cursor that it visited.
func (l *Log) catchUp(ctx context.Context, id string, after, goal uint64, visit func(message) bool) (_ uint64, stopped bool, _ error) {
	for {
		// With the goal in the key, nobody shares a request that was sent before it was stored.
		shared, err, _ := l.fetches.Do(fmt.Sprint(id, " ", after, " ", goal), func() (any, error) {
			return l.fetch(context.WithoutCancel(ctx), id, after, pageMessages)
		})
		if err != nil {
			return after, false, err
		}
		p := shared.(page)
		for _, msg := range p.messages {
			if after = msg.seq; !visit(msg) {
				return after, true, nil
			}
		}
		if after >= goal && p.more == 0 || ctx.Err() != nil {
			return after, false, ctx.Err()
		}
		if len(p.messages) == 0 { // the goal has been purged, or a replica lags
			newest, err := l.last(ctx, id)
			if err != nil || newest.seq <= after {
				return after, false, err
			}
			time.Sleep(replicaLag)
		}
	}
}

// walk visits the messages after a cursor that any one replica has.
func (l *Log) walk(ctx context.Context, id string, after uint64, visit func(message) bool) error {
	_, _, err := l.catchUp(ctx, id, after, 0, visit)
	return err
}

// fetch gets up to n messages after a cursor, with a batched direct get, which nats.go does not offer.
func (l *Log) fetch(ctx context.Context, id string, after uint64, n int) (p page, err error) {
	if err := l.requests.Acquire(ctx, 1); err != nil {
		return page{}, err
	}
	defer l.requests.Release(1)
	conn := l.queue.conn
	err = l.queue.call(ctx, func(ctx context.Context) error {
		replies := make(chan *nats.Msg, n+1) // SubscribeSync would allocate room for 65,536
		sub, err := conn.ChanSubscribe(conn.NewInbox(), replies)
		if err != nil {
			return err
		}
		defer func() { _ = sub.Unsubscribe() }() // it fails only with the connection
		request := fmt.Appendf(nil, `{"seq":%d,"next_by_subj":%q,"batch":%d,"max_bytes":%d}`, after+1, l.subject(id), n, pageBytes)
		if err = conn.PublishRequest(jetstream.DefaultAPIPrefix+"DIRECT.GET."+l.Name, sub.Subject, request); err == nil {
			p, err = receivePage(ctx, replies)
		}
		return err
	})
	if err != nil {
		return page{}, fmt.Errorf("read %s: %w", l.subject(id), err)
	}
	return p, nil
}

// receivePage reads the replies to a direct get: messages that each name the one before, and then a status.
func receivePage(ctx context.Context, replies <-chan *nats.Msg) (p page, err error) {
	const none, endOfBatch = "404", "204"
	for previous := "0"; ; {
		var msg *nats.Msg
		select {
		case <-ctx.Done():
			return page{}, ctx.Err()
		case msg = <-replies:
		}
		seq := msg.Header.Get(jetstream.SequenceHeader)
		switch status := msg.Header.Get("Status"); {
		case seq == "" && status == none:
			return page{}, nil
		case seq == "" && status != endOfBatch:
			return page{}, fmt.Errorf("NATS answered %s %s", status, msg.Header.Get("Description"))
		case msg.Header.Get(jetstream.LastSequenceHeader) != previous:
			return page{}, fmt.Errorf("the reply after message %s went missing", previous)
		case seq == "":
			p.more, err = strconv.ParseUint(msg.Header.Get("Nats-Num-Pending"), 10, 64)
			return p, err
		}
		cursor, err := strconv.ParseUint(seq, 10, 64)
		if err != nil {
			return page{}, err
		}
		p.messages, previous = append(p.messages, message{seq: cursor, header: msg.Header, data: msg.Data}), seq
	}
}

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
