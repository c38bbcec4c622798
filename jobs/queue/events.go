package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs/internal/wire"
	"github.com/rekindle-vm/rekindle/schemas"
)

// PublishEvent publishes an event on its task's progress subject. The stream
// stores a quick repeat only once.
func (q *Queue) PublishEvent(ctx context.Context, e schemas.Event) error {
	return q.publishEvent(ctx, schemas.ProgressSubject(e.Task), e, jetstream.WithMsgID(fmt.Sprintf("%s.%d", e.Incarnation, e.Seq)))
}

// Republish publishes an event on its task's progress subject, and stores it even
// if it is there already.
func (q *Queue) Republish(ctx context.Context, e schemas.Event) error {
	return q.publishEvent(ctx, schemas.ProgressSubject(e.Task), e)
}

// Reject publishes the reason why a submission was refused.
func (q *Queue) Reject(ctx context.Context, e schemas.Event) error {
	return q.publishEvent(ctx, schemas.RejectedSubject, e)
}

func (q *Queue) publishEvent(ctx context.Context, subject string, e schemas.Event, opts ...jetstream.PublishOpt) error {
	data, err := wire.Marshal(e)
	if err == nil {
		err = q.publish(ctx, &nats.Msg{Subject: subject, Data: data}, opts...)
	}
	if err != nil {
		return fmt.Errorf("publish %s event on %s: %w", e.Type, subject, err)
	}
	return nil
}

// Events replays what is stored on a task's progress subject, repeats and other
// incarnations included. It follows until end is closed, and then catches up.
func (q *Queue) Events(ctx context.Context, id string, end <-chan struct{}) iter.Seq2[schemas.Event, error] {
	return func(yield func(schemas.Event, error) bool) {
		err := q.EventLog.read(ctx, id, 0, end, asEvents(func(_ uint64, e schemas.Event) bool { return yield(e, nil) }))
		if err != nil {
			yield(schemas.Event{}, err)
		}
	}
}

// StoredEvents visits what is on a task's progress subject after a cursor, repeats and other
// incarnations included, until visit returns false. It waits for nothing new.
func (q *Queue) StoredEvents(ctx context.Context, id string, after uint64, visit func(cursor uint64, e schemas.Event) bool) error {
	return q.EventLog.walk(ctx, id, after, asEvents(visit))
}

// asEvents skips what is not an event.
func asEvents(visit func(cursor uint64, e schemas.Event) bool) func(message) bool {
	return func(msg message) bool {
		var e schemas.Event
		return json.Unmarshal(msg.data, &e) != nil || visit(msg.seq, e)
	}
}
