package queue

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs/internal/wire"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Work is the message that offers a task to runners. It holds the whole spec,
// from which the task can be rebuilt if the ledger is lost.
type Work struct {
	Ticket      ledger.Ticket `json:"ticket"`
	Spec        schemas.Task  `json:"spec"`
	Traceparent string        `json:"traceparent,omitempty"`
	// InitialRecord spares the first claim a read of the ledger.
	InitialRecord *ledger.InitialRecord `json:"newborn,omitempty"`
}

// workSubject is unique to one round of one task. So the stream itself can tell
// whether the message is there, which Nats-Msg-Id cannot: that swallows a
// republish for two minutes even after the first message is gone.
func workSubject(r *ledger.Record) string {
	return fmt.Sprintf("rekindle.work.%s.%s.%s-%d", r.Queue, r.ID, r.Incarnation, r.Round)
}

// Offer publishes a task's work message, unless the queue already holds it.
func (q *Queue) Offer(ctx context.Context, t *ledger.Task, turn Turn) error {
	data, err := wire.Marshal(Work{Ticket: t.Ticket(), Spec: t.Spec, Traceparent: t.Traceparent, InitialRecord: t.InitialRecord()})
	if err == nil {
		err = q.publishInTurn(ctx, turn, &nats.Msg{Subject: workSubject(&t.Record), Data: data}, jetstream.WithExpectLastSequencePerSubject(0))
	}
	switch errorCode(err) {
	case jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant:
		return nil
	}
	if err != nil {
		return fmt.Errorf("queue task %q: %w", t.ID, orFull(err))
	}
	return nil
}

// publishInTurn holds up later turns while it sends, and not while the message is stored.
func (q *Queue) publishInTurn(ctx context.Context, turn Turn, msg *nats.Msg, opts ...jetstream.PublishOpt) (err error) {
	var stored jetstream.PubAckFuture
	if turn.take(func() { stored, err = q.js.PublishMsgAsync(msg, opts...) }); err != nil {
		return err
	}
	select {
	case <-stored.Ok():
		return nil
	case err := <-stored.Err():
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Offered reports whether the queue holds a task's work message.
func (q *Queue) Offered(ctx context.Context, r *ledger.Record) (bool, error) {
	msg, err := q.last(ctx, workStream, workSubject(r))
	return msg.seq > 0, err
}

// Withdraw deletes a task's work message.
func (q *Queue) Withdraw(ctx context.Context, r *ledger.Record) error {
	return q.call(ctx, func(ctx context.Context) error {
		return q.work.Purge(ctx, jetstream.WithPurgeSubject(workSubject(r)))
	})
}

// cancelSubject carries hints, which are not stored: a runner that misses one
// learns the same at its next renewal.
const cancelSubject = "rekindle.cancel"

// HintCancel tells the runners to check now whether a task is to be cancelled.
func (q *Queue) HintCancel(id string) error { return q.conn.Publish(cancelSubject, []byte(id)) }

// OnCancelHint calls f for each hint, until stop is called.
func (q *Queue) OnCancelHint(f func(id string)) (stop func() error, err error) {
	sub, err := q.conn.Subscribe(cancelSubject, func(msg *nats.Msg) { f(string(msg.Data)) })
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", cancelSubject, err)
	}
	return sub.Unsubscribe, nil
}
