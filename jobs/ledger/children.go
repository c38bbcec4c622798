package ledger

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Lineage says where a spawned task comes from.
type Lineage struct {
	Parent string `json:"parent,omitempty"`
	// Above has the [Record.FamilyKey] of each of its ancestors, the parent last.
	Above []string `json:"above,omitempty"`
	// Own is its key, if it was rebuilt after the loss of a ledger.
	Own string `json:"own,omitempty"`
	// PublicOnly keeps it from every private address. See [schemas.ParseChild].
	PublicOnly bool `json:"public_only,omitempty"`
	// These say that a guest chose its image or its webhook, which must therefore be at no private address.
	GuestsImage   bool `json:"guests_image,omitempty"`
	GuestsWebhook bool `json:"guests_webhook,omitempty"`
}

// Root is the key of the first task in its tree, or empty if that is itself.
func (l Lineage) Root() string { return cmp.Or(l.Above...) }

// FamilyKey is what a task's descendants know it by.
func (r *Record) FamilyKey() string { return cmp.Or(r.Lineage.Own, r.Incarnation) }

// ChildOf reports whether r was spawned by a task.
func (r *Record) ChildOf(parent *Record) bool {
	return slices.Equal(r.Lineage.Above, append(slices.Clip(parent.Lineage.Above), parent.FamilyKey()))
}

// treeIndex has all of a root's descendants, and activeIndex those of any task that have not ended.
func treeIndex(root string) string  { return "rekindle:index:tree:" + root }
func activeIndex(key string) string { return "rekindle:index:active:" + key }

func (r *Record) lineageIndexes() (keys []string) {
	for i, ancestor := range r.Lineage.Above {
		if i == 0 {
			keys = append(keys, treeIndex(ancestor))
		}
		if !r.State.Final() {
			keys = append(keys, activeIndex(ancestor))
		}
	}
	return keys
}

// Spawn records a child, while the claim holds. If it has one with that id, that is the child, whatever its spec.
func (c *Claim) Spawn(ctx context.Context, s Submission) (_ *Entry, created bool, _ error) {
	if err := c.ledger.requireUpgrade(ctx, "child tasks"); err != nil {
		return nil, false, err
	}
	own := c.Entry.Lineage
	if len(own.Above) >= schemas.MaxDepth {
		return nil, false, conflict(fmt.Sprintf("it has %d tasks above it, and so may spawn none", len(own.Above)))
	}
	s.Lineage = Lineage{
		Parent: c.Entry.ID, Above: append(slices.Clip(own.Above), c.Entry.FamilyKey()), PublicOnly: own.PublicOnly || s.Lineage.PublicOnly,
		GuestsImage:   !strings.HasPrefix(s.Spec.Image, schemas.NamedPrefix) && (own.GuestsImage || s.Spec.Image != c.Entry.VM.Image),
		GuestsWebhook: own.GuestsWebhook || s.Spec.Webhook != c.Entry.TaskSpec.Webhook,
	}
	c.mu.Lock() // or the claim's own writes would keep changing the parent
	defer c.mu.Unlock()
	return c.ledger.admit(ctx, s, func(tx *txn) error {
		parent, err := c.ledger.load(ctx, c.Entry.ID)
		switch {
		case err != nil:
			return err
		case tx.exists() && tx.ChildOf(&c.Entry.Record):
			return errUnchanged
		case tx.exists():
			return conflict(fmt.Sprintf("another task has the id %q", tx.ID))
		case parent.Token != c.Entry.Token:
			return ErrFenced
		case parent.CancelRequested:
			return conflict("it is being cancelled")
		}
		if s.Spec.Image == c.Entry.VM.Image {
			tx.ImageDigest, tx.Source = parent.ImageDigest, parent.Source
		}
		tx.takeFrom(parent.Entry)
		tx.limit(treeIndex(s.Lineage.Root()), schemas.MaxDescendants,
			conflict(fmt.Sprintf("a task may have %d children, with theirs counted in, and this would be one more", schemas.MaxDescendants)))
		return nil
	})
}

// ToCancel returns the descendants that a task's cancellation at some time has yet to end. One that was retried since is left alone.
func (l *Ledger) ToCancel(ctx context.Context, r *Record, at time.Time) (descendants []*Record, _ error) {
	ids, _, err := l.page(ctx, activeIndex(r.FamilyKey()), "", schemas.MaxDescendants)
	if len(ids) == 0 {
		return nil, err
	}
	active, err := l.Records(ctx, ids...)
	for _, id := range ids { // newest first, so that none fails for one that it comes after
		if t := active[id]; t != nil && !t.CancelRequested && (t.Round == 0 || t.Arrival.Before(at)) {
			descendants = append(descendants, t)
		}
	}
	return descendants, err
}

// Parent returns the task that spawned another, or nil if there is none any more.
func (l *Ledger) Parent(ctx context.Context, child *Record) (*Record, error) {
	if child.Lineage.Parent == "" {
		return nil, nil
	}
	parent, err := l.load(ctx, child.Lineage.Parent)
	if err != nil || !parent.exists() || !child.ChildOf(&parent.Record) {
		return nil, err
	}
	return &parent.Record, nil
}

// checkParentEnded keeps a child for as long as its parent could spawn it again, or ask for its files.
func (l *Ledger) checkParentEnded(ctx context.Context, child *Record) error {
	parent, err := l.Parent(ctx, child)
	if parent != nil && !parent.State.Final() {
		return conflict(fmt.Sprintf("task %q is a child of %q, which is %s: it is kept until that has ended", child.ID, parent.ID, parent.State))
	}
	return err
}
