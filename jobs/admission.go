package jobs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/budget"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxReason bounds a rejection, which may quote what was submitted.
const maxReason = 4 << 10

// admission gives each task on the submit subject its verdict: a queued or a
// rejected event.
type admission struct {
	*Backend
	// busy holds the ids that submissions under way have named.
	busy sync.Map
	// lists counts those that hold several tasks.
	lists atomic.Int32
}

// handle is a [queue.Handler].
func (a *admission) handle(ctx context.Context, s queue.Submission) func(context.Context) error {
	// Publishers cannot be told apart, so they have one share, under the subject's name.
	releaseMemory, err := budget.Parsing.Reserve(ctx, schemas.SubmitSubject, schemas.ParseCost(s.Data))
	if err != nil {
		return func(context.Context) error { return err }
	}
	specs, err := schemas.ParseTasks(s.Data)
	if err != nil {
		specs = []schemas.Task{{ID: schemas.PeekID(s.Data)}}
	}
	mustWait, release := a.reserve(s, specs)
	return func(ctx context.Context) error {
		defer releaseMemory()
		defer release()
		if mustWait {
			s.Turn.Await()
		}
		if err != nil {
			return a.reject(ctx, s, specs[0].ID, err)
		}
		return a.admitAll(ctx, s, specs)
	}
}

// reserve reports whether a submission must wait for those before it. Of two that
// name one id, the first must win. A list is slow, and a task that was recorded
// meanwhile would be queued ahead of it by the reconciler.
func (a *admission) reserve(s queue.Submission, specs []schemas.Task) (mustWait bool, release func()) {
	var list int32
	if len(specs) > 1 {
		list = 1
	}
	mustWait = a.lists.Add(list) > 0
	for _, spec := range specs {
		if spec.ID != "" {
			_, taken := a.busy.Swap(spec.ID, s.Sequence)
			mustWait = mustWait || taken
		}
	}
	return mustWait, func() {
		a.lists.Add(-list)
		for _, spec := range specs {
			a.busy.CompareAndDelete(spec.ID, s.Sequence)
		}
	}
}

// admitAll returns an error if the message must come again.
func (b *Backend) admitAll(ctx context.Context, s queue.Submission, specs []schemas.Task) error {
	for i, spec := range specs {
		givenID, turn := spec.ID, queue.Turn{}
		if givenID == "" {
			spec.ID = derivedID(s, i)
		}
		if i == len(specs)-1 {
			turn = s.Turn
		}
		t, _, err := b.admit(ctx, ledger.Submission{Spec: spec, Traceparent: s.Traceparent, Sequence: s.Sequence}, turn)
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
	err := b.Queue.Repeat(ctx, queued)
	if err == nil && !t.State.Final() {
		// It may have ended meanwhile, and a publisher reads only what follows its verdict.
		t, err = b.Ledger.Get(ctx, t.ID)
	}
	if err != nil || !t.State.Final() {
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
