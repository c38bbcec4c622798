package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	submissionAckWait = 10 * time.Second
	submissionRetry   = time.Second
)

// Submission is a message from the submit subject.
type Submission struct {
	Data        []byte
	Traceparent string
	// Sequence and Time are the same on every delivery of the message.
	Sequence uint64
	Time     time.Time

	msg jetstream.Msg
}

// Keep postpones redelivery, for a submission that takes long to admit.
func (s Submission) Keep() error { return s.msg.InProgress() }

// ServeSubmissions hands submissions to admit, in order, until ctx is done. One
// is acknowledged when admit returns nil, and otherwise comes again. Faults that
// may pass go to report.
func (q *Queue) ServeSubmissions(ctx context.Context, admit func(context.Context, Submission) error, report func(error)) error {
	consumer, err := q.submissions.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: "admission", AckWait: submissionAckWait, MaxAckPending: -1,
	})
	if err != nil {
		return fmt.Errorf("subscribe to %s: %w", schemas.SubmitSubject, err)
	}
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		if err := serve(ctx, msg, admit); err != nil && ctx.Err() == nil {
			report(err)
		}
	}, jetstream.PullMaxMessages(8), jetstream.PullExpiry(5*time.Second))
	if err != nil {
		return fmt.Errorf("subscribe to %s: %w", schemas.SubmitSubject, err)
	}
	closed := consuming.Closed()
	select {
	case <-ctx.Done():
		consuming.Stop()
		<-closed
		return nil
	case <-closed:
		return fmt.Errorf("the consumer of %s was deleted", schemas.SubmitSubject)
	}
}

func serve(ctx context.Context, msg jetstream.Msg, admit func(context.Context, Submission) error) error {
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	s := Submission{Data: msg.Data(), Sequence: meta.Sequence.Stream, Time: meta.Timestamp, msg: msg}
	for name, values := range msg.Headers() {
		if strings.EqualFold(name, "traceparent") && len(values) > 0 { // NATS keeps the sender's letter case
			s.Traceparent = values[0]
		}
	}
	if err := admit(ctx, s); err != nil {
		return errors.Join(fmt.Errorf("admit submission %d: %w", s.Sequence, err), msg.NakWithDelay(submissionRetry))
	}
	return msg.Ack()
}
