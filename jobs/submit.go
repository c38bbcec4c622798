package jobs

import (
	"context"
	"errors"
	"fmt"

	"github.com/rekindle-vm/rekindle/checkpoint"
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
		err = s.backend.Queue.Repeat(ctx, t.FinalEvent())
	}
	if err != nil {
		return schemas.Status{}, false, classify(err)
	}
	return s.statuses(ctx, t)[0], created, nil
}

// admit checks a task, records it and offers it to the runners. Each step can
// be repeated.
func (b *Backend) admit(ctx context.Context, s ledger.Submission, turn queue.Turn) (_ *ledger.Task, created bool, err error) {
	traceparent, end := b.Telemetry.Submit(s.Spec.ID, s.Traceparent)
	defer end(&err)
	if err := s.Spec.ValidateSubmitted(); err != nil {
		return nil, false, kindError{ErrInvalid, err}
	}
	s.Spec, s.Traceparent = s.Spec.WithDefaults(), traceparent
	if err := b.canQueue(ctx, s.Spec); errors.Is(classify(err), ErrFull) {
		// A full store refuses new work, not the repeat of what it has accepted.
		if _, getErr := b.Ledger.Get(ctx, s.Spec.ID); errors.Is(getErr, ErrNotFound) {
			return nil, false, err
		} else if getErr != nil {
			return nil, false, fmt.Errorf("%s, and the ledger does not answer: %w", err.Error(), getErr)
		}
	} else if err != nil {
		return nil, false, err
	}
	t, created, err := b.Ledger.Admit(ctx, s)
	if err != nil {
		return nil, false, err
	}
	return t, created, b.offer(ctx, t, turn)
}

// canQueue checks that a spec's uploads exist, and that there is room for it.
func (b *Backend) canQueue(ctx context.Context, spec schemas.Task) error {
	if err := disk.HasRoom(b.localDir); err != nil {
		return err
	}
	if err := b.keepBlobs(ctx, spec); err != nil {
		return err
	}
	encoded, err := wire.Marshal(spec)
	if err != nil {
		return kindError{ErrInvalid, err}
	}
	if err := b.Queue.Connected(); err != nil {
		return fmt.Errorf("reach the work queue: %w", err)
	}
	return b.queueShares.Check(ctx, spec.Owner, int64(len(encoded)+ledger.Envelope))
}

// keepBlobs checks that a spec's uploads exist, and keeps them from a sweep now under way.
func (b *Backend) keepBlobs(ctx context.Context, spec schemas.Task) error {
	for _, digest := range spec.Blobs() {
		if err := checkpoint.TouchBlob(ctx, b.Chunks, spec.Owner, digest); errors.Is(err, checkpoint.ErrNotFound) {
			return errorf(ErrInvalid, "blob %s was not uploaded for owner %s, or has expired: upload it to /v1/blobs", digest, spec.Owner)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// offer queues a recorded task. If the queue has filled up since it was
// checked, the task stands all the same: the reconciler queues it later.
func (b *Backend) offer(ctx context.Context, t *ledger.Task, turn queue.Turn) error {
	if t.State.Final() {
		return nil
	}
	if err := b.Queue.Offer(ctx, t, turn); !errors.Is(err, queue.ErrFull) {
		return err
	}
	return nil
}

// Rebuild admits afresh a task that was lost with the ledger, from its work
// message. That message is then spent.
func (b *Backend) Rebuild(ctx context.Context, w queue.Work) error {
	t, _, err := b.Ledger.Admit(ctx, ledger.Submission{Spec: w.Spec, Traceparent: w.Traceparent})
	if errors.Is(err, ErrConflict) { // a new task has taken its id
		return nil
	} else if err != nil {
		return err
	}
	return b.offer(ctx, t, queue.Turn{})
}
