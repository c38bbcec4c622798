package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Lineage says where a spawned task comes from. It is zero for any other.
type Lineage struct {
	Parent string `json:"parent"`
	// Of is the parent's incarnation, and Root that of the first task in its tree.
	Of    string `json:"of"`
	Root  string `json:"root"`
	Depth int    `json:"depth"`
	// PublicOnly keeps it from every private address. See [schemas.ParseChild].
	PublicOnly bool `json:"public_only,omitempty"`
	// GuestsWebhook says that a guest chose its webhook, which therefore reaches no private address.
	GuestsWebhook bool `json:"guests_webhook,omitempty"`
}

// treeIndex has all of a task's descendants, and activeIndex those of its children that have not ended.
func treeIndex(root string) string     { return "rekindle:index:tree:" + root }
func activeIndex(parent string) string { return "rekindle:index:active:" + parent }

func (r *Record) lineageIndexes() []string {
	switch {
	case r.Lineage.Parent == "":
		return nil
	case r.State.Final():
		return []string{treeIndex(r.Lineage.Root)}
	}
	return []string{treeIndex(r.Lineage.Root), activeIndex(r.Lineage.Of)}
}

// ChildOf reports whether r was spawned by a task.
func (r *Record) ChildOf(parent *Record) bool { return r.Lineage.Of == parent.Incarnation }

// Spawn records a child, while the claim holds. If it has one with that id, that is the child, whatever its spec.
func (c *Claim) Spawn(ctx context.Context, s Submission) (_ *Entry, created bool, _ error) {
	if err := c.ledger.requireUpgrade(ctx, "child tasks"); err != nil {
		return nil, false, err
	}
	own := c.Entry.Lineage
	if own.Depth >= schemas.MaxDepth {
		return nil, false, conflict(fmt.Sprintf("it has %d tasks above it, and so may spawn none", own.Depth))
	}
	s.Lineage = Lineage{
		Parent: c.Entry.ID, Of: c.Entry.Incarnation, Root: cmp.Or(own.Root, c.Entry.Incarnation),
		Depth: own.Depth + 1, PublicOnly: own.PublicOnly || s.Lineage.PublicOnly,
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
		tx.limit(treeIndex(s.Lineage.Root), schemas.MaxDescendants,
			conflict(fmt.Sprintf("a task may have %d children, with theirs counted in, and this would be one more", schemas.MaxDescendants)))
		return nil
	})
}

// ToCancel returns the children that a task's cancellation has yet to end. One that was retried since is left alone.
func (l *Ledger) ToCancel(ctx context.Context, parent *Record) (children []*Record, _ error) {
	if !parent.CancelRequested && parent.State != schemas.StateCancelled {
		return nil, nil
	}
	ids, _, err := l.page(ctx, activeIndex(parent.Incarnation), "", schemas.MaxDescendants)
	if len(ids) == 0 {
		return nil, err
	}
	active, err := l.Records(ctx, ids...)
	for _, child := range active {
		if !child.CancelRequested && (parent.CancelRequested || child.Round == 0 || child.Arrival.Before(parent.EndedAt)) {
			children = append(children, child)
		}
	}
	return children, err
}

// checkParentEnded keeps a child for as long as its parent could spawn it again, or ask for its files.
func (l *Ledger) checkParentEnded(ctx context.Context, child *Record) error {
	if child.Lineage.Parent == "" {
		return nil
	}
	parent, err := l.Peek(ctx, child.Lineage.Parent)
	switch {
	case errors.Is(err, ErrNotFound):
		return nil
	case err == nil && child.ChildOf(&parent.Record) && !parent.State.Final():
		return conflict(fmt.Sprintf("task %q is a child of %q, which is %s: it is kept until that has ended", child.ID, parent.ID, parent.State))
	}
	return err
}
