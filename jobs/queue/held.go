package queue

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// heldQueue is one that no runner can join, since that is no valid name. A task that waits in the
// ledger has a message there, which costs nothing while it lies, and stays until the task has ended.
const heldQueue = "$held"

// Hold keeps a task's message, unless that is kept already.
func (q *Queue) Hold(ctx context.Context, w Work, turn Turn) error {
	w.InitialRecord = nil
	return q.put(ctx, heldQueue, w, turn)
}

// Release deletes what Hold has kept.
func (q *Queue) Release(ctx context.Context, t ledger.Ticket) error {
	return q.remove(ctx, heldQueue, t)
}

// Has reports whether a task has a message, offered or held.
func (q *Queue) Has(ctx context.Context, r *ledger.Record) (bool, error) {
	msg, err := q.last(ctx, workStream, workSubject("*", ticketOf(r)))
	return msg.seq > 0, err
}

// Find returns the newest message of any task that has had an id, or nil.
func (q *Queue) Find(ctx context.Context, id string) (w *Work, _ error) {
	msg, err := q.last(ctx, workStream, "rekindle.work.*."+id+".*")
	if msg.seq > 0 {
		err = json.Unmarshal(msg.data, &w)
	}
	return w, err
}

// NextHeld returns the first held message after a sequence, and its own. That is 0 if there is none.
func (q *Queue) NextHeld(ctx context.Context, after uint64) (w Work, seq uint64, _ error) {
	err := q.call(ctx, func(ctx context.Context) error {
		msg, err := q.work.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject("rekindle.work."+heldQueue+".>"))
		if err != nil {
			return err
		}
		seq = msg.Sequence
		return json.Unmarshal(msg.Data, &w)
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		err = nil
	}
	return w, seq, err
}
