package jobs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/budget"
	"github.com/rekindle-vm/rekindle/jobs/disk"
	"github.com/rekindle-vm/rekindle/jobs/internal/wire"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Submit admits a task. The same id and spec again is the same task, and
// created is then false.
func (s *Service) Submit(ctx context.Context, spec schemas.Task, traceparent string) (_ schemas.Status, created bool, err error) {
	if spec.Owner, err = s.ownerFor(spec.Owner); err != nil {
		return schemas.Status{}, false, err
	}
	if spec.ID == "" {
		spec.ID = schemas.NewID()
	}
	// A client that hangs up must not leave a task recorded but not yet queued.
	t, created, err := s.backend.admit(context.WithoutCancel(ctx), ledger.Submission{Spec: spec, Traceparent: traceparent}, queue.Turn{})
	if err == nil && !created && t.State.Final() {
		err = s.backend.Queue.Republish(ctx, t.FinalEvent())
	}
	if err != nil {
		return schemas.Status{}, false, classify(err)
	}
	return s.statuses(ctx, t)[0], created, nil
}

// admit checks a task, records it and offers it to the runners. Each step can
// be repeated.
func (b *Backend) admit(ctx context.Context, s ledger.Submission, turn queue.Turn) (_ *ledger.Entry, created bool, err error) {
	traceparent, end := b.Telemetry.Submit(s.Spec.ID, s.Traceparent)
	defer end(&err)
	if err := cmp.Or(s.Spec.ValidateSubmitted(), b.checkWebhook(s.Spec)); err != nil {
		return nil, false, kindError{ErrInvalid, err}
	}
	s.Spec, s.Traceparent = s.Spec.WithDefaults(), traceparent
	if err = b.checkNeeds(ctx, s.Spec.Needs(), ownedBy(s.Spec.Owner)); err == nil {
		err = b.canQueue(ctx, s.Spec)
	}
	if errors.Is(classify(err), ErrFull) || errors.Is(err, errNoImage) || errors.Is(err, errUnknownNeed) {
		// A full store, or an image or a task that has been removed, refuses new work and not the repeat of what was accepted.
		if _, getErr := b.Ledger.Get(ctx, s.Spec.ID); errors.Is(getErr, ErrNotFound) {
			return nil, false, err
		} else if getErr != nil {
			return nil, false, fmt.Errorf("%s, and the ledger does not answer: %w", err.Error(), getErr)
		}
	} else if err != nil {
		return nil, false, err
	}
	return b.record(ctx, s, turn)
}

func (b *Backend) record(ctx context.Context, s ledger.Submission, turn queue.Turn) (_ *ledger.Entry, created bool, _ error) {
	t, created, err := b.Ledger.Admit(ctx, s)
	switch {
	case err != nil:
		return nil, false, err
	case created:
		return t, true, b.enqueue(ctx, t, turn)
	}
	return t, false, b.ensureMessage(ctx, &t.Record)
}

var errUnknownNeed = errors.New("no such task")

// checkNeeds requires tasks to exist. So each comes after older ones alone, and there can be no cycle.
func (b *Backend) checkNeeds(ctx context.Context, ids []string, mayName func(*ledger.Record) bool) error {
	if len(ids) == 0 {
		return nil
	}
	needs, err := b.Ledger.Records(ctx, ids...)
	for _, id := range ids {
		if err == nil && (needs[id] == nil || !mayName(needs[id])) {
			return errorf(ErrInvalid, "it comes after %q, or takes its files, and its owner has %w: submit that first", id, errUnknownNeed)
		}
	}
	return err
}

func ownedBy(owner string) func(*ledger.Record) bool {
	return func(r *ledger.Record) bool { return r.Owner == owner }
}

// canQueue checks that a spec's uploads exist, and that the stores have space for it.
func (b *Backend) canQueue(ctx context.Context, spec schemas.Task) error {
	if err := disk.HasRoom(b.localDir); err != nil {
		return err
	}
	if err := b.checkImage(ctx, spec.Owner, spec.Image); err != nil {
		return err
	}
	for _, digest := range spec.Blobs() {
		if err := b.keepBlob(ctx, spec.Owner, digest); err != nil {
			return err
		}
	}
	encoded, err := wire.Marshal(spec)
	if err != nil {
		return kindError{ErrInvalid, err}
	}
	if err := b.Queue.Connected(); err != nil {
		return fmt.Errorf("reach the work queue: %w", err)
	}
	return b.queueShares.Check(ctx, spec.Owner, int64(len(encoded)+ledger.WorkOverhead))
}

// keepBlob checks that an upload exists, and keeps it from a sweep now under way.
func (b *Backend) keepBlob(ctx context.Context, owner, digest string) error {
	err := checkpoint.TouchBlob(ctx, b.Chunks, owner, digest)
	if errors.Is(err, checkpoint.ErrNotFound) {
		return errorf(ErrInvalid, "blob %s was not uploaded for owner %s, or has expired: upload it to /v1/blobs", digest, owner)
	}
	return err
}

// maxRejection bounds a rejection, which may quote what was submitted.
const maxRejection = 4 << 10

// admission answers each task on the submit subject with a queued or a rejected event.
type admission struct {
	*Backend
	// busy holds the ids that submissions under way have named.
	busy sync.Map
	// lists counts those that hold several tasks.
	lists atomic.Int32
	// arrived is the place in line of the last task, which came in the message of that sequence.
	arrived  time.Time
	sequence uint64
}

// handle is a [queue.Handler].
func (a *admission) handle(ctx context.Context, s queue.Submission) func(context.Context) error {
	if id, name, ok := signalOf(s.Subject); ok {
		return func(ctx context.Context) error { return a.takeSignal(ctx, s, id, name) }
	}
	if rest, ok := strings.CutPrefix(s.Subject, schemas.ScheduleSubject); ok {
		return a.takeSchedule(ctx, s, rest)
	}
	// Publishers cannot be told apart, so they have one share, under the subject's name.
	releaseMemory, err := budget.Parsing.Reserve(ctx, schemas.SubmitSubject, schemas.ParseCost(s.Data))
	if err != nil {
		return func(context.Context) error { return err }
	}
	specs, err := schemas.ParseTasks(s.Data)
	var ids []string
	for _, spec := range specs {
		ids = append(ids, spec.ID)
	}
	if err != nil {
		ids = []string{schemas.PeekID(s.Data)}
	}
	mustWait, release := a.order(s, ids)
	mustWait = mustWait || len(specs) == 1 && specs[0].Needs() != nil
	arrival := a.arrive(s, len(specs))
	return func(ctx context.Context) error {
		defer releaseMemory()
		defer release()
		if mustWait {
			s.Turn.Await()
		}
		if err != nil {
			return a.reject(ctx, s, ids[0], err)
		}
		return a.admitAll(ctx, s, specs, arrival)
	}
}

// arrive gives the first of so many places in line, which are a microsecond apart.
func (a *admission) arrive(s queue.Submission, n int) time.Time {
	first := s.Time.Truncate(time.Microsecond).UTC()
	if !first.After(a.arrived) && s.Sequence > a.sequence {
		first = a.arrived.Add(time.Microsecond)
	}
	if s.Sequence > a.sequence { // or it has come again
		a.arrived, a.sequence = first.Add(time.Duration(n-1)*time.Microsecond), s.Sequence
	}
	return first
}

// order reports whether a submission must wait for those before it. Of two that
// name one id, the first must win. A list is slow, and a task that was recorded
// meanwhile would be queued ahead of it by the reconciler.
func (a *admission) order(s queue.Submission, ids []string) (mustWait bool, release func()) {
	var list int32
	if len(ids) > 1 {
		list = 1
	}
	mustWait = a.lists.Add(list) > 0
	for _, id := range ids {
		if id != "" {
			_, taken := a.busy.Swap(id, s.Sequence)
			mustWait = mustWait || taken
		}
	}
	return mustWait, func() {
		a.lists.Add(-list)
		for _, id := range ids {
			a.busy.CompareAndDelete(id, s.Sequence)
		}
	}
}

// admitAll returns an error if the message must come again.
func (b *Backend) admitAll(ctx context.Context, s queue.Submission, specs []schemas.Task, arrival time.Time) error {
	for i, spec := range specs {
		givenID, turn := spec.ID, queue.Turn{}
		if givenID == "" {
			spec.ID = derivedID(s, i)
		}
		if i == len(specs)-1 {
			turn = s.Turn
		}
		submission := ledger.Submission{Spec: spec, Traceparent: s.Traceparent, Sequence: s.Sequence, Arrival: arrival.Add(time.Duration(i) * time.Microsecond)}
		t, _, err := b.admit(ctx, submission, turn)
		if err == nil {
			err = b.answerDuplicate(ctx, s, t)
		} else {
			err = b.rejectIfRefused(ctx, s, givenID, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rejectIfRefused returns an error that another try may not meet. That includes an unknown
// task, while an earlier message could still bring it.
func (b *Backend) rejectIfRefused(ctx context.Context, s queue.Submission, id string, err error) error {
	if err = classify(err); errors.Is(err, errUnknownNeed) || errors.Is(err, ErrNotFound) {
		// The earlier one may also have been finished since the task was looked for.
		if early, queueErr := b.Queue.Overtook(ctx, s); early || queueErr != nil || !s.Repeated {
			return cmp.Or(queueErr, err)
		}
	} else if !errors.Is(err, ErrInvalid) && !errors.Is(err, ErrConflict) && !errors.Is(err, ErrFull) {
		return err
	}
	return b.reject(ctx, s, id, err)
}

// derivedID names a task that came with no id. It is the same on every delivery
// of the message, so a redelivery makes no second task.
func derivedID(s queue.Submission, index int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d", s.Origin, index))
	return fmt.Sprintf("%x", sum[:10])
}

// answerDuplicate answers a submission of a task that was there already, by repeating
// its first event for this submission, and its last if it has ended.
func (b *Backend) answerDuplicate(ctx context.Context, s queue.Submission, t *ledger.Entry) error {
	if t.Submission == s.Sequence {
		return nil
	}
	queued := t.QueuedEvent()
	queued.Submission = s.Sequence
	err := b.Queue.Republish(ctx, queued)
	if err == nil && !t.State.Final() {
		// It may have ended meanwhile, and a publisher reads only what follows its queued event.
		t, err = b.Ledger.Get(ctx, t.ID)
	}
	if err != nil || !t.State.Final() {
		return err
	}
	return b.Queue.Republish(ctx, t.FinalEvent())
}

// reject publishes the reason, on the id's own subject too unless a task has that id.
func (b *Backend) reject(ctx context.Context, s queue.Submission, id string, reason error) error {
	message := reason.Error()
	if len(message) > maxRejection {
		message = strings.ToValidUTF8(message[:maxRejection], "") + "…"
	}
	event := schemas.Event{Task: id, Time: time.Now().UTC(), Type: schemas.EventRejected, Submission: s.Sequence, Message: message}
	b.Log.Info("rejected a submission", "submission", s.Sequence, "task", id, "reason", message)
	if id != "" {
		_, err := b.Ledger.Get(ctx, id)
		if errors.Is(err, ErrNotFound) {
			err = b.Queue.Republish(ctx, event)
		}
		if err != nil {
			return err
		}
	}
	return b.Queue.Reject(ctx, event)
}
