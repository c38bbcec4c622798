package jobs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxReason bounds a rejection, which may quote what was submitted.
const maxReason = 4 << 10

// judge gives each task of a message on the submit subject its verdict: a
// queued or a rejected event. An error means that the message must come again.
func (b *Backend) judge(ctx context.Context, s queue.Submission) error {
	specs, err := schemas.ParseTasks(s.Data)
	if err != nil {
		return b.reject(ctx, s, schemas.PeekID(s.Data), err)
	}
	for i, spec := range specs {
		if i > 0 {
			if err := s.Keep(); err != nil {
				return err
			}
		}
		givenID := spec.ID
		if givenID == "" {
			spec.ID = derivedID(s, i)
		}
		t, _, err := b.admit(ctx, ledger.Submission{Spec: spec, Traceparent: s.Traceparent, Sequence: s.Sequence})
		if err == nil {
			err = b.confirm(ctx, s, t)
		} else if err = classify(err); errors.Is(err, ErrInvalid) || errors.Is(err, ErrConflict) || errors.Is(err, ErrFull) {
			err = b.reject(ctx, s, givenID, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// derivedID names a task that came with no id. It is the same on every delivery
// of the message, so a redelivery makes no second task.
func derivedID(s queue.Submission, index int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d", s.Time.UnixNano(), s.Sequence, index))
	return fmt.Sprintf("%x", sum[:10])
}

// confirm answers a submission of a task that was there already, by repeating
// its first event for this submission, and its last if it has ended.
func (b *Backend) confirm(ctx context.Context, s queue.Submission, t *ledger.Task) error {
	if t.Submission == s.Sequence {
		return nil
	}
	queued := t.QueuedEvent()
	queued.Submission = s.Sequence
	if err := b.Queue.Repeat(ctx, queued); err != nil || !t.State.Final() {
		return err
	}
	return b.Queue.Repeat(ctx, t.FinalEvent())
}

// reject publishes the reason, on the id's own subject too unless a task has that id.
func (b *Backend) reject(ctx context.Context, s queue.Submission, id string, reason error) error {
	message := reason.Error()
	if len(message) > maxReason {
		message = strings.ToValidUTF8(message[:maxReason], "") + "…"
	}
	event := schemas.Event{Task: id, Time: time.Now().UTC(), Type: schemas.EventRejected, Submission: s.Sequence, Message: message}
	b.Log.Info("rejected a submission", "submission", s.Sequence, "task", id, "reason", message)
	if id != "" {
		_, err := b.Ledger.Get(ctx, id)
		if errors.Is(err, ErrNotFound) {
			err = b.Queue.Repeat(ctx, event)
		}
		if err != nil {
			return err
		}
	}
	return b.Queue.Reject(ctx, event)
}
