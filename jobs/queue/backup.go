package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// A backup copies submissions, events and output. It leaves out work messages, which the ledger's records make again.

// Streams are the names of all the queue's streams.
var Streams = []string{submitStream, workStream, schemas.ProgressStream, schemas.LogsStream}

// Message is a copy of one that a stream holds.
type Message struct {
	Stream, Subject string
	Header          nats.Header
	Data            []byte
}

// copyOf drops the headers that NATS would act on a second time.
func copyOf(stream, subject string, header nats.Header, data []byte) Message {
	kept := nats.Header{}
	maps.Copy(kept, header)
	maps.DeleteFunc(kept, func(name string, _ []string) bool { return strings.HasPrefix(name, "Nats-") })
	return Message{stream, subject, kept, data}
}

// Size is at least the space that the message takes up in its stream.
func (m Message) Size() int64 {
	const overhead = 40
	return int64((&nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data}).Size() + overhead)
}

// Positions returns the newest sequence that each stream has given out.
func (q *Queue) Positions(ctx context.Context) (map[string]uint64, error) {
	positions := map[string]uint64{}
	for _, name := range Streams {
		info, err := q.info(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("reach stream %s: %w", name, err)
		}
		positions[name] = info.State.LastSeq
	}
	return positions, nil
}

// CopySubmissions visits those that no server has finished with.
func (q *Queue) CopySubmissions(ctx context.Context, visit func(Message) error) error {
	newest, err := q.last(ctx, submitStream, everything)
	for after := uint64(0); err == nil && after < newest.seq; {
		var msg *jetstream.RawStreamMsg
		err = q.call(ctx, func(ctx context.Context) (err error) {
			msg, err = q.submissions.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(everything))
			return err
		})
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read %s: %w", submitStream, err)
		}
		m := copyOf(submitStream, msg.Subject, msg.Header, msg.Data)
		m.Header.Set(originHeader, originOf(msg.Header, msg.Time, msg.Sequence))
		after, err = msg.Sequence, visit(m)
	}
	return err
}

// Copy visits all tasks' messages after a cursor, up to the newest at the time of the call, and returns that one's cursor.
func (l *Log) Copy(ctx context.Context, after uint64, visit func(Message) error) (uint64, error) {
	newest, err := l.last(ctx, everything)
	if err != nil || newest.seq <= after {
		return after, err
	}
	var failed error
	_, _, err = l.catchUp(ctx, everything, after, newest.seq, func(msg message) bool {
		if msg.seq <= newest.seq {
			failed = visit(copyOf(l.Name, msg.header.Get(jetstream.SubjectHeader), msg.header, msg.data))
		}
		return msg.seq < newest.seq && failed == nil
	})
	return newest.seq, errors.Join(err, failed)
}

// TaskOf returns the id of the task that a message of the log is about, or "" for a rejection.
func (l *Log) TaskOf(m Message) string {
	if id, ok := strings.CutPrefix(m.Subject, l.prefix); ok {
		return id
	}
	return ""
}

// KnownTo reports whether a record has made an event, or has begun the attempt that wrote a piece of output.
func (m Message) KnownTo(r *ledger.Record) bool {
	if m.Stream == schemas.LogsStream {
		piece, ours := message{header: m.Header}.piece(r)
		return ours && piece.Attempt <= len(r.Attempts)
	}
	var e schemas.Event
	return json.Unmarshal(m.Data, &e) == nil && e.Incarnation == r.Incarnation && e.Seq <= r.Events
}

// Reset empties the streams, and has each go on from beyond a position.
// So a sequence that a client remembers from before a restore names no other message after it.
func (q *Queue) Reset(ctx context.Context, positions map[string]uint64) error {
	for _, name := range Streams {
		err := q.call(ctx, func(ctx context.Context) error {
			stream, err := q.js.Stream(ctx, name)
			if err != nil {
				return err
			}
			return stream.Purge(ctx, jetstream.WithPurgeSequence(max(positions[name], stream.CachedInfo().State.LastSeq)+1))
		})
		if err != nil {
			return fmt.Errorf("purge %s: %w", name, err)
		}
	}
	return nil
}

// Restore publishes messages in their order, and returns once all are stored.
func (q *Queue) Restore(ctx context.Context, messages []Message) error {
	var pending []jetstream.PubAckFuture
	for _, m := range messages {
		msg := &nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data}
		if int64(msg.Size()-len(msg.Subject)) > q.conn.MaxPayload() { // it fitted before the backup added this
			msg.Header.Del(originHeader)
		}
		stored, err := q.js.PublishMsgAsync(msg)
		if err != nil {
			return fmt.Errorf("publish on %s: %w", m.Subject, err)
		}
		pending = append(pending, stored)
	}
	for _, stored := range pending {
		if err := awaitAck(ctx, stored); err != nil {
			return fmt.Errorf("publish on %s: %w", stored.Msg().Subject, wrapFull(err))
		}
	}
	return nil
}
