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

// PublishOutput stores the nth piece of an attempt's output. It can be repeated.
func (q *Queue) PublishOutput(ctx context.Context, r *ledger.Record, n int, out schemas.Output) error {
	msg := nats.NewMsg(schemas.LogsSubject(r.ID))
	msg.Data = out.Data
	msg.Header.Set(schemas.StreamHeader, out.Stream)
	msg.Header.Set(schemas.AttemptHeader, strconv.Itoa(out.Attempt))
	msg.Header.Set(schemas.IncarnationHeader, r.Incarnation)
	msg.Header.Set(schemas.OffsetHeader, strconv.FormatInt(out.Offset-int64(len(out.Data)), 10))
	if err := q.publish(ctx, msg, jetstream.WithMsgID(fmt.Sprintf("%s.%d.%d", r.Incarnation, out.Attempt, n))); err != nil {
		return fmt.Errorf("publish output of task %q: %w", r.ID, err)
	}
	return nil
}

// Output replays a task's output after a cursor. It follows until end is
// closed, and then catches up.
func (q *Queue) Output(ctx context.Context, r *ledger.Record, after uint64, end <-chan struct{}) iter.Seq2[schemas.Output, error] {
	return func(yield func(schemas.Output, error) bool) {
		err := q.OutputLog.read(ctx, r.ID, after, end, func(msg message) bool {
			piece, ours := msg.piece(r)
			return !ours || yield(piece, nil)
		})
		if err != nil {
			yield(schemas.Output{}, err)
		}
	}
}

// LastOutput returns the newest piece of a task's output that is stored, or the zero piece.
func (q *Queue) LastOutput(ctx context.Context, r *ledger.Record) (schemas.Output, error) {
	msg, err := q.OutputLog.last(ctx, r.ID)
	piece, _ := msg.piece(r)
	return piece, err
}

func (m message) piece(of *ledger.Record) (_ schemas.Output, ours bool) {
	attempt, err := strconv.Atoi(m.header.Get(schemas.AttemptHeader))
	if err != nil || m.header.Get(schemas.IncarnationHeader) != of.Incarnation {
		return schemas.Output{}, false
	}
	offset, _ := m.end()
	return schemas.Output{Attempt: attempt, Stream: m.header.Get(schemas.StreamHeader), Data: m.data, Cursor: m.seq, Offset: offset}, true
}
