// Package queue is Rekindle's use of NATS JetStream: submissions come in, work
// goes out to runners, and events and output go out to subscribers.
//
// JetStream keeps every accepted task, and decides which runner gets one that is offered. It does not
// order tasks, it does not fence, and its delivery counts are not attempts: those belong to the ledger.
package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/schemas"
)

// ErrFull means that a stream is at its size limit.
var ErrFull = errors.New("the queue is full")

// callTimeout bounds one request to NATS. A request that was sent to a node
// just as it died is never answered.
const callTimeout = 5 * time.Second

// Queue is a connection to the streams. It is safe for concurrent use.
type Queue struct {
	conn *nats.Conn
	js   jetstream.JetStream

	submissions, work jetstream.Stream
	// EventLog and OutputLog hold a subject for each task.
	EventLog, OutputLog *Log
}

// Open creates the streams that are missing.
func Open(ctx context.Context, conn *nats.Conn, sizing Sizing) (*Queue, error) {
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(callTimeout))
	if err != nil {
		return nil, fmt.Errorf("open JetStream: %w", err)
	}
	q := &Queue{conn: conn, js: js}
	var events, output jetstream.Stream
	for _, s := range []struct {
		handle *jetstream.Stream
		streamSpec
	}{{&q.submissions, submitSpec}, {&q.work, workSpec}, {&events, eventsSpec}, {&output, logsSpec}} {
		if *s.handle, err = s.open(ctx, js, sizing); err != nil {
			return nil, fmt.Errorf("open stream %s: %w", s.config.Name, err)
		}
	}
	q.EventLog, q.OutputLog = newLog(q, events, schemas.ProgressSubject), newLog(q, output, schemas.LogsSubject)
	return q, nil
}

// Close stops the queue's work in the background. It leaves the connection open.
func (q *Queue) Close() {
	q.EventLog.arrivals.stop()
	q.OutputLog.arrivals.stop()
}

// Ping checks that the work stream answers.
func (q *Queue) Ping(ctx context.Context) error {
	if _, err := q.info(ctx, workStream); err != nil {
		return fmt.Errorf("reach the work queue: %w", err)
	}
	return nil
}

// Connected returns an error while NATS is known to be unreachable.
func (q *Queue) Connected() error {
	if !q.conn.IsConnected() {
		return nats.ErrDisconnected
	}
	return nil
}

// call bounds a request, and fails it at once while NATS is unreachable.
func (q *Queue) call(ctx context.Context, request func(context.Context) error) error {
	if err := q.Connected(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return request(ctx)
}

func (q *Queue) publish(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) error {
	return q.call(ctx, func(ctx context.Context) error {
		_, err := q.js.PublishMsg(ctx, msg, opts...)
		return wrapFull(err)
	})
}

// info reads a stream's state through a handle of its own: a handle caches what
// it reads, with no lock.
func (q *Queue) info(ctx context.Context, name string) (info *jetstream.StreamInfo, err error) {
	err = q.call(ctx, func(ctx context.Context) error {
		stream, err := q.js.Stream(ctx, name)
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	return info, err
}

// last is the newest message on a subject, or the zero message if it has none.
// It asks the stream's leader, where nats.go would accept a lagging replica's answer.
func (q *Queue) last(ctx context.Context, stream, subject string) (message, error) {
	var reply struct {
		Error   *jetstream.APIError
		Message struct {
			Seq        uint64
			Time       time.Time
			Hdrs, Data []byte
		}
	}
	err := q.call(ctx, func(ctx context.Context) error {
		msg, err := q.conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.GET."+stream, fmt.Appendf(nil, `{"last_by_subj":%q}`, subject))
		if err != nil {
			return err
		}
		return json.Unmarshal(msg.Data, &reply)
	})
	found := message{seq: reply.Message.Seq, time: reply.Message.Time, data: reply.Message.Data}
	if reply.Error != nil && reply.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound {
		err = reply.Error
	} else if len(reply.Message.Hdrs) > 0 {
		found.header, err = nats.DecodeHeadersMsg(reply.Message.Hdrs)
	}
	if err != nil {
		return message{}, fmt.Errorf("read %s: %w", subject, err)
	}
	return found, nil
}

// message is one that a stream holds.
type message struct {
	seq    uint64
	time   time.Time
	header nats.Header
	data   []byte
}

// wrapFull gives ErrFull to the errors with which JetStream refuses a message for lack of space.
func wrapFull(err error) error {
	switch errorCode(err) {
	case codeAccountFull, codeServerFull, codeStreamStoreError:
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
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
