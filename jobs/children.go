package jobs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/budget"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Spawn is for runners. It submits a task file as a child of a claim's task, and returns its id. The same key
// again is the same child. After ErrUnavailable the call can be repeated, and any other error is for the guest.
func (b *Backend) Spawn(ctx context.Context, parent *ledger.Claim, key string, file []byte, traceparent string) (id string, err error) {
	if key == "" || len(key) > schemas.MaxChildKey {
		return "", errorf(ErrInvalid, "a child's key must have from 1 to %d bytes", schemas.MaxChildKey)
	}
	id = childID(&parent.Entry.Record, key)
	child, err := b.Child(ctx, &parent.Entry.Record, id)
	if err == nil {
		return id, classify(b.ensureMessage(ctx, &child.Record))
	} else if errors.Is(err, ErrNotFound) {
		err = b.spawn(ctx, parent, id, file, traceparent)
	}
	if errors.Is(err, ledger.ErrFenced) {
		return "", err
	}
	return id, classify(err)
}

func (b *Backend) spawn(ctx context.Context, parent *ledger.Claim, id string, file []byte, traceparent string) (err error) {
	release, err := budget.Parsing.Reserve(ctx, parent.Entry.Owner, schemas.ParseCost(file))
	if err != nil {
		return err
	}
	defer release()
	s := ledger.Submission{}
	if s.Spec, s.Lineage.PublicOnly, err = schemas.ParseChild(file, parent.Entry.TaskSpec); err != nil {
		return err
	}
	traceparent, end := b.Telemetry.Submit(id, traceparent)
	defer end(&err)
	s.Spec.ID = id
	s.Spec, s.Traceparent = s.Spec.WithDefaults(), traceparent
	// A guest must not read the owner's other tasks, and a child that came after its parent could never start.
	if err := b.checkNeeds(ctx, s.Spec.Needs(), func(need *ledger.Record) bool { return need.ChildOf(&parent.Entry.Record) }); err != nil {
		return fmt.Errorf("%w; a child can name only its parent's other children", err)
	}
	if err := b.canQueue(ctx, s.Spec); err != nil && (s.Spec.Image != parent.Entry.VM.Image || !errors.Is(err, errNoImage)) {
		return err
	}
	child, created, err := parent.Spawn(ctx, s)
	if err != nil {
		return err
	} else if !created {
		return b.ensureMessage(ctx, &child.Record)
	}
	return b.enqueue(ctx, child, queue.Turn{})
}

var notInID = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// childID shows the parent and the key, as far as they fit. Its end keeps anyone else from taking it first.
func childID(parent *ledger.Record, key string) string {
	return fmt.Sprintf("%.25s-%.25s-%.6x", parent.ID, notInID.ReplaceAllString(key, "_"), sha256.Sum256([]byte(parent.FamilyKey()+key)))
}

// Child reads one of a task's children, without its large parts. Any other task is an ErrNotFound.
func (b *Backend) Child(ctx context.Context, parent *ledger.Record, id string) (*ledger.Entry, error) {
	child, err := b.Ledger.Peek(ctx, id)
	if errors.Is(err, ErrNotFound) || err == nil && !child.ChildOf(parent) {
		return nil, errorf(ErrNotFound, "%.80q is not a child of this task; give an id that spawn has returned", id)
	}
	return child, classify(err)
}

func (b *Backend) cancelDescendants(ctx context.Context, r *ledger.Record, at time.Time) error {
	descendants, err := b.Ledger.ToCancel(ctx, r, at)
	for _, t := range descendants {
		if _, err := b.cancel(ctx, t); err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return err
}
