package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	submissionAckWait = 10 * time.Second
	submissionRetry   = time.Second
	// maxAdmitting is how many submissions a server admits at once, so that they share the stores' syncs.
	maxAdmitting = 32
)

// Submission is a message that a user has published: tasks, or what its subject says.
type Submission struct {
	Subject     string
	Data        []byte
	Traceparent string
	// Sequence and Time are the same on every delivery of the message.
	Sequence uint64
	Time     time.Time
	// Origin is unique to the message, and lasts through a backup and a restore.
	Origin string
	// Repeated says that it has been delivered before.
	Repeated bool
	// Turn is its place in the order of the work messages. Offering a task with it passes it on
	// to the next submission, so of several tasks all but the last only call [Turn.Await].
	Turn Turn

	msg jetstream.Msg
}

// A Handler is given submissions one at a time, in order. It returns the slow part
// of the work on one, which runs beside that of others.
type Handler func(context.Context, Submission) (finish func(context.Context) error)

// ServeSubmissions hands submissions to handle until ctx is done. One is
// acknowledged when it is finished with no error, and otherwise comes again.
// Temporary errors go to report.
func (q *Queue) ServeSubmissions(ctx context.Context, handle Handler, report func(error)) error {
	consumer, err := q.submissions.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: "admission", AckWait: submissionAckWait, MaxAckPending: -1,
	})
	if err != nil {
		return fmt.Errorf("subscribe to %s: %w", schemas.SubmitSubject, err)
	}
	var turns sequencer
	var admitting errgroup.Group
	admitting.SetLimit(maxAdmitting)
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		s, err := readSubmission(msg)
		if err != nil {
			report(err)
			return
		}
		s.Turn = turns.next()
		finish := handle(ctx, s)
		admitting.Go(func() error {
			defer s.Turn.run(func() {})
			if err := s.serve(ctx, finish); err != nil && ctx.Err() == nil {
				report(err)
			}
			return nil
		})
	}, jetstream.PullMaxMessages(maxAdmitting), jetstream.PullExpiry(5*time.Second))
	if err != nil {
		return fmt.Errorf("subscribe to %s: %w", schemas.SubmitSubject, err)
	}
	closed := consuming.Closed()
	defer context.AfterFunc(ctx, consuming.Stop)()
	if <-closed; ctx.Err() == nil {
		err = fmt.Errorf("the consumer of %s was deleted", schemas.SubmitSubject)
	}
	return errors.Join(err, admitting.Wait())
}

func readSubmission(msg jetstream.Msg) (Submission, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return Submission{}, err
	}
	s := Submission{Subject: msg.Subject(), Data: msg.Data(), Sequence: meta.Sequence.Stream, Time: meta.Timestamp, Repeated: meta.NumDelivered > 1, msg: msg}
	s.Origin = originOf(msg.Headers(), s.Time, s.Sequence)
	for name, values := range msg.Headers() {
		if strings.EqualFold(name, "traceparent") && len(values) > 0 { // NATS keeps the sender's letter case
			s.Traceparent = values[0]
		}
	}
	return s, nil
}

// originHeader is on a submission that has been restored, and so has a new time and sequence.
const originHeader = "Rekindle-Origin"

func originOf(header nats.Header, stored time.Time, sequence uint64) string {
	return cmp.Or(header.Get(originHeader), fmt.Sprint(stored.UnixNano(), " ", sequence))
}

// Overtook reports whether an earlier submission is still being admitted, perhaps by another server.
func (q *Queue) Overtook(ctx context.Context, s Submission) (bool, error) {
	info, err := q.info(ctx, submitStream)
	return err == nil && info.State.FirstSeq < s.Sequence, err
}

// AwaitEarlier returns once every earlier message on a submission's subject has been settled, by any
// server. It fails if they stand still, since the first may be waiting for the room that this one takes.
func (q *Queue) AwaitEarlier(ctx context.Context, s Submission) error {
	const poll, maxPolls = 10 * time.Millisecond, 25
	for first, polls := uint64(0), 0; polls < maxPolls; polls++ {
		var msg *jetstream.RawStreamMsg
		err := q.call(ctx, func(ctx context.Context) (err error) {
			msg, err = q.submissions.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(s.Subject))
			return err
		})
		switch {
		case errors.Is(err, jetstream.ErrMsgNotFound), err == nil && msg.Sequence >= s.Sequence:
			return nil
		case err != nil:
			return fmt.Errorf("read %s: %w", submitStream, err)
		case msg.Sequence != first:
			first, polls = msg.Sequence, 0
		}
		time.Sleep(poll)
	}
	return fmt.Errorf("an earlier message on %s has yet to be taken", s.Subject)
}

// serve postpones the message's redelivery for as long as finish takes, and then settles it.
func (s Submission) serve(ctx context.Context, finish func(context.Context) error) error {
	stop := keepExtending(s.msg, time.Now(), submissionAckWait/3, func() bool { return true })
	err := finish(ctx)
	if stop(); err != nil {
		return errors.Join(fmt.Errorf("admit submission %d: %w", s.Sequence, err), s.msg.NakWithDelay(submissionRetry))
	}
	return s.msg.Ack()
}

// A Turn keeps the work messages of submissions that are admitted concurrently
// in the order of those submissions. The zero Turn waits for nobody.
type Turn struct {
	previous <-chan struct{}
	pass     func()
}

// sequencer hands out turns. It is not safe for concurrent use.
type sequencer struct{ last <-chan struct{} }

func (s *sequencer) next() Turn {
	passed := make(chan struct{})
	turn := Turn{previous: s.last, pass: sync.OnceFunc(func() { close(passed) })}
	s.last = passed
	return turn
}

// run runs f after all earlier turns, and before all later ones.
func (t Turn) run(f func()) {
	if t.previous != nil {
		<-t.previous
	}
	if f(); t.pass != nil {
		t.pass()
	}
}

// Await returns once all earlier turns are over, and leaves this one open.
func (t Turn) Await() { Turn{previous: t.previous}.run(func() {}) }
