// Package queue is Rekindle's use of NATS JetStream: submissions come in, work
// goes out to runners, and events and output go out to subscribers.
//
// JetStream decides who gets a task next, and nothing else. It does not fence,
// and its delivery counts are not attempts: those belong to the ledger.
package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ErrFull means that a stream has no room for more.
var ErrFull = errors.New("the queue is full")

// callTimeout bounds one request to NATS. A request that was sent to a node
// just as it died is never answered.
const callTimeout = 5 * time.Second

// Queue is a connection to the streams. It is safe for concurrent use.
type Queue struct {
	conn *nats.Conn
	js   jetstream.JetStream

	submissions, work, events, logs jetstream.Stream

	allowance allowance
}

// Open creates the streams that are missing.
func Open(ctx context.Context, conn *nats.Conn, sizing Sizing) (*Queue, error) {
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(callTimeout))
	if err != nil {
		return nil, fmt.Errorf("open JetStream: %w", err)
	}
	q := &Queue{conn: conn, js: js}
	for _, s := range []struct {
		handle *jetstream.Stream
		layout
	}{{&q.submissions, submitLayout}, {&q.work, workLayout}, {&q.events, eventsLayout}, {&q.logs, logsLayout}} {
		if *s.handle, err = s.open(ctx, js, sizing); err != nil {
			return nil, fmt.Errorf("open stream %s: %w", s.config.Name, err)
		}
	}
	return q, nil
}

// Ping checks that the work stream answers.
func (q *Queue) Ping(ctx context.Context) error {
	if _, err := q.info(ctx, workStream); err != nil {
		return fmt.Errorf("reach the work queue: %w", err)
	}
	return nil
}

// call bounds a request, and fails it at once while NATS is unreachable.
func (q *Queue) call(ctx context.Context, request func(context.Context) error) error {
	if !q.conn.IsConnected() {
		return nats.ErrDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return request(ctx)
}

func (q *Queue) publish(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) (seq uint64, err error) {
	err = q.call(ctx, func(ctx context.Context) error {
		ack, err := q.js.PublishMsg(ctx, msg, opts...)
		if err == nil {
			seq = ack.Sequence
		}
		return err
	})
	return seq, err
}

// info reads a stream's state through a handle of its own: a handle caches what
// it reads, with no lock.
func (q *Queue) info(ctx context.Context, name string, opts ...jetstream.StreamInfoOpt) (info *jetstream.StreamInfo, err error) {
	err = q.call(ctx, func(ctx context.Context) error {
		stream, err := q.js.Stream(ctx, name)
		if err != nil {
			return err
		}
		if info = stream.CachedInfo(); len(opts) > 0 {
			info, err = stream.Info(ctx, opts...)
		}
		return err
	})
	return info, err
}

// last is the newest message on a subject, or the zero message if it has none.
func (q *Queue) last(ctx context.Context, stream jetstream.Stream, subject string) (msg jetstream.RawStreamMsg, err error) {
	err = q.call(ctx, func(ctx context.Context) error {
		found, err := stream.GetLastMsgForSubject(ctx, subject)
		if err == nil {
			msg = *found
		} else if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return fmt.Errorf("read %s: %w", subject, err)
		}
		return nil
	})
	return msg, err
}

// purge deletes a subject's messages up to and including a sequence.
func (q *Queue) purge(ctx context.Context, stream jetstream.Stream, subject string, upTo uint64) error {
	if upTo == 0 {
		return nil
	}
	return q.call(ctx, func(ctx context.Context) error {
		if err := stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(upTo+1)); err != nil {
			return fmt.Errorf("purge %s: %w", subject, err)
		}
		return nil
	})
}

// The codes of JetStream's errors that its client does not name.
const (
	codeAccountFull      jetstream.ErrorCode = 10002
	codeServerFull       jetstream.ErrorCode = 10023
	codeNoPeers          jetstream.ErrorCode = 10005
	codeCannotReserve    jetstream.ErrorCode = 10047
	codeStreamStoreError jetstream.ErrorCode = 10077
)

func errorCode(err error) jetstream.ErrorCode {
	if apiErr, ok := errors.AsType[*jetstream.APIError](err); ok {
		return apiErr.ErrorCode
	}
	return 0
}
