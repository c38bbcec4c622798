package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Auditor rewinds the consumers that may have forgotten a message.
//
// After crashes, the replicas of a consumer can disagree on what is unacknowledged.
// If the one that is elected has forgotten a message, the stream keeps it and no one
// gets it again. A rewind that meets a delivery can itself leave a consumer that records
// nothing, and so deletes nothing.
//
// A rewind delivers all that the stream holds once more, in order, which is safe: the
// ledger starts no task twice.
type Auditor struct {
	queue *Queue
	seen  map[string]consumerState
}

// consumerState is a consumer as the last audit left it.
type consumerState struct {
	elected time.Time
	// acked is the sequence up to which it considered everything acknowledged.
	acked uint64
	// oldest is its first message in the stream, or 0.
	oldest uint64
	// unrecorded is the first one after its last recorded delivery, though it had none left to deliver.
	unrecorded uint64
}

func (s consumerState) updated(ctx context.Context, stream jetstream.Stream, info *jetstream.ConsumerInfo) (_ consumerState, err error) {
	if s.acked = info.AckFloor.Stream; info.NumAckPending == 0 {
		s.acked = info.Delivered.Stream
	}
	if info.Cluster != nil && info.Cluster.LeaderSince != nil {
		s.elected = *info.Cluster.LeaderSince
	}
	filter := cmp.Or(info.Config.FilterSubject, ">")
	s.oldest, err = firstAfter(ctx, stream, filter, 0)
	if s.unrecorded = 0; s.oldest > 0 && info.NumPending == 0 {
		s.unrecorded, err = firstAfter(ctx, stream, filter, info.Delivered.Stream)
	}
	return s, err
}

func firstAfter(ctx context.Context, stream jetstream.Stream, filter string, seq uint64) (uint64, error) {
	switch msg, err := stream.GetMsg(ctx, seq+1, jetstream.WithGetMsgSubject(filter)); {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return 0, nil
	case err != nil:
		return 0, err
	default:
		return msg.Sequence, nil
	}
}

// Auditor returns one that has seen nothing yet. It is not safe for concurrent use.
func (q *Queue) Auditor() *Auditor { return &Auditor{queue: q, seen: map[string]consumerState{}} }

// Audit looks at each consumer of accepted work, and reports those that it rewinds.
// Audits must be seconds apart, for NATS to delete what has been acknowledged.
func (a *Auditor) Audit(ctx context.Context, report func(consumer, why string)) (errs error) {
	for _, stream := range []jetstream.Stream{a.queue.submissions, a.queue.work} {
		var names []string
		err := a.queue.call(ctx, func(ctx context.Context) error {
			list := stream.ConsumerNames(ctx)
			for name := range list.Name() {
				names = append(names, name)
			}
			return list.Err()
		})
		if err != nil {
			return errors.Join(errs, fmt.Errorf("list consumers: %w", err))
		}
		for _, name := range names {
			err := a.queue.call(ctx, func(ctx context.Context) error { return a.audit(ctx, stream, name, report) })
			if err != nil {
				errs = errors.Join(errs, fmt.Errorf("consumer %s: %w", name, err))
			}
		}
	}
	return errs
}

func (a *Auditor) audit(ctx context.Context, stream jetstream.Stream, name string, report func(consumer, why string)) error {
	consumer, err := stream.Consumer(ctx, name)
	if err != nil {
		return err
	}
	before := a.seen[name]
	now, err := before.updated(ctx, stream, consumer.CachedInfo())
	if err != nil {
		return err
	}
	if why := whyRewind(before, now); why != "" {
		if _, err := stream.ResetConsumerToSequence(ctx, name, 1); err != nil {
			return fmt.Errorf("rewind, since %s: %w", why, err)
		}
		now = consumerState{elected: now.elected}
		report(name, why)
	}
	a.seen[name] = now
	return nil
}

// whyRewind says why a consumer may have forgotten a message, or nothing if there is no reason.
func whyRewind(before, now consumerState) string {
	switch {
	// Behind an older task that still runs, a forgotten message leaves no trace. So an election is reason enough.
	case !before.elected.IsZero() && !before.elected.Equal(now.elected):
		return "it has a new leader"
	case now.oldest > 0 && now.oldest <= min(before.acked, now.acked):
		return fmt.Sprintf("it has forgotten message %d", now.oldest)
	case now.unrecorded > 0 && now.unrecorded == before.unrecorded:
		return fmt.Sprintf("it has delivered message %d without a record", now.unrecorded)
	}
	return ""
}
