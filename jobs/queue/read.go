package queue

import (
	"context"
	"fmt"
	"strconv"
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
