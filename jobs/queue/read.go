package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// read visits a subject's messages after a sequence, until visit returns false.
// It waits for new ones until end is closed, and then stops at the last one stored.
func (q *Queue) read(ctx context.Context, stream jetstream.Stream, subject string, after uint64, end <-chan struct{}, visit func(jetstream.Msg, uint64) bool) error {
	messages, stop, err := q.subscribe(ctx, stream, subject, after)
	if err != nil {
		return fmt.Errorf("read %s: %w", subject, err)
	}
	defer stop()

	goal := ^uint64(0)
	var recheck <-chan time.Time
	for after < goal {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case msg := <-messages:
			meta, err := msg.Metadata()
			if err != nil {
				return fmt.Errorf("read %s: %w", subject, err)
			}
			if after = meta.Sequence.Stream; !visit(msg, after) {
				return nil
			}
			continue
		case <-end:
			end = nil
		case <-recheck: // the goal may have been purged since
		}
		last, err := q.last(ctx, stream, subject)
		if err != nil {
			return err
		}
		goal, recheck = min(goal, last.Sequence), time.After(time.Second)
	}
	return nil
}

// subscribe delivers a subject's messages in order, across reconnects, and no
// faster than they are taken.
func (q *Queue) subscribe(ctx context.Context, stream jetstream.Stream, subject string, after uint64) (_ <-chan jetstream.Msg, stop func(), err error) {
	var consumer jetstream.Consumer
	err = q.call(ctx, func(ctx context.Context) (err error) {
		consumer, err = stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
			FilterSubjects: []string{subject}, InactiveThreshold: 15 * time.Second,
			DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1,
		})
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	messages, stopped := make(chan jetstream.Msg), make(chan struct{})
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		select {
		case messages <- msg:
		case <-stopped:
		}
	}, jetstream.PullMaxMessages(64), jetstream.PullExpiry(5*time.Second))
	if err != nil {
		return nil, nil, err
	}
	return messages, func() {
		close(stopped)
		consuming.Stop()
	}, nil
}
