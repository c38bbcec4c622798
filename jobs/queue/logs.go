package queue

import (
	"context"
	"fmt"
	"iter"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// PublishOutput stores the nth piece of an attempt's output, and returns its
// cursor. It can be repeated.
func (q *Queue) PublishOutput(ctx context.Context, r *ledger.Record, n int, out schemas.Output) (uint64, error) {
	msg := nats.NewMsg(schemas.LogsSubject(r.ID))
	msg.Data = out.Data
	msg.Header.Set(schemas.StreamHeader, out.Stream)
	msg.Header.Set(schemas.AttemptHeader, strconv.Itoa(out.Attempt))
	msg.Header.Set(schemas.IncarnationHeader, r.Incarnation)
	cursor, err := q.publish(ctx, msg, jetstream.WithMsgID(fmt.Sprintf("%s.%d.%d", r.Incarnation, out.Attempt, n)))
	if err != nil {
		return 0, fmt.Errorf("publish output of task %q: %w", r.ID, err)
	}
	return cursor, nil
}

// TrimOutput deletes a task's output up to and including a cursor.
func (q *Queue) TrimOutput(ctx context.Context, id string, cursor uint64) error {
	return q.purge(ctx, q.logs, schemas.LogsSubject(id), cursor)
}

// Output replays a task's output after a cursor. It follows until end is
// closed, and then catches up.
func (q *Queue) Output(ctx context.Context, r *ledger.Record, after uint64, end <-chan struct{}) iter.Seq2[schemas.Output, error] {
	return func(yield func(schemas.Output, error) bool) {
		err := q.read(ctx, q.logs, schemas.LogsSubject(r.ID), after, end, func(msg jetstream.Msg, seq uint64) bool {
			header := msg.Headers()
			attempt, err := strconv.Atoi(header.Get(schemas.AttemptHeader))
			if err != nil || header.Get(schemas.IncarnationHeader) != r.Incarnation {
				return true
			}
			return yield(schemas.Output{Attempt: attempt, Stream: header.Get(schemas.StreamHeader), Data: msg.Data(), Cursor: seq}, nil)
		})
		if err != nil {
			yield(schemas.Output{}, err)
		}
	}
}
