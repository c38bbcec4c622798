package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/rekindle-vm/rekindle/schemas"
)

// A fork is a new record that names the checkpoint and the snapshot of its parent, at a
// moment when those are the parent's newest state. So nothing is copied. They keep one
// scope, their family's, and an object in it stays as long as any of them needs it.

// ErrWoken means that a sandbox which was to be forked in its sleep has a VM again.
var ErrWoken = errors.New("the sandbox has woken")

// Fork describes a copy of a sandbox, by how it differs.
type Fork struct {
	ID string `json:"id"`
	// Incarnation comes from NewToken. Repeating a fork with it is safe.
	Incarnation string `json:"incarnation"`
	// FilesOnly leaves the processes out.
	FilesOnly bool `json:"files_only,omitempty"`

	// Env is added to the parent's. The others replace the parent's, unless they are nil.
	Env     map[string]string `json:"env,omitempty"`
	Tags    map[string]string `json:"tags,omitzero"`
	Network *schemas.Network  `json:"network,omitempty"`
	Extras  *Extras           `json:"extras,omitempty"`
}

// Of returns the sandbox that f makes of a parent.
func (f Fork) Of(parent *Entry) NewSandbox {
	box := parent.Sandbox
	n := NewSandbox{Spec: box.SandboxSpec, Extras: box.Extras, Input: parent.VM.Input, ImageDigest: parent.ImageDigest, Source: parent.Source, Seed: box.Seed}
	n.Spec.ID, n.Spec.Tags = f.ID, parent.Tags
	n.Extras.Kept, n.Extras.Timer = false, Timer{Term: box.Timer.Term, Action: box.Timer.Action, WakesOnVisit: box.Timer.WakesOnVisit}
	if len(f.Env) > 0 {
		n.Spec.Env = maps.Collect(maps.All(box.Env))
		maps.Copy(n.Spec.Env, f.Env)
	}
	if f.Tags != nil {
		n.Spec.Tags = f.Tags
	}
	if f.Network != nil {
		n.Spec.Network = *f.Network
	}
	if f.Extras != nil {
		n.Extras = *f.Extras
	}
	return n
}

// CheckFork returns the fork if it has been made before, or else why it cannot be, if that is known.
func (l *Ledger) CheckFork(ctx context.Context, parent *Entry, f Fork) (*Entry, error) {
	child, err := l.load(ctx, SandboxKey(f.ID), largeFields...)
	switch {
	case err != nil:
		return nil, err
	case child.exists():
		return child.Entry, child.checkForkOf(parent)
	}
	return nil, errors.Join(l.requireFormat(ctx, "forks"), l.CheckSpace(ctx, parent.Owner, recordSize))
}

func (e *Entry) checkForkOf(parent *Entry) error {
	if e.Scope() != parent.Scope() || e.Sandbox.ForkedFrom != parent.SandboxID() {
		return conflict(fmt.Sprintf("id %q belongs to a sandbox that is no fork of %q: choose another id, or remove that sandbox", e.SandboxID(), parent.SandboxID()))
	}
	return nil
}

// Fork records a copy of a sandbox that has no VM.
func (l *Ledger) Fork(ctx context.Context, seen *Record, f Fork) error {
	_, err := l.updateIncarnation(ctx, seen, func(tx *txn) error {
		if tx.Token != "" { // its attempt would go on deleting what the fork needs
			return ErrWoken
		}
		if tx.Sandbox.Family != nil {
			return errUnchanged
		}
		tx.Sandbox.Family = new(tx.Scope())
		return nil
	})
	if err != nil {
		return err
	}
	return l.fork(ctx, seen, f, "", func(parent *Entry) error {
		if parent.State != Sleeping {
			return ErrWoken
		}
		return nil
	})
}

// Share readies the claim's sandbox to be forked. The caller must have committed all that it has stored,
// and names its next objects after writer. The sweep then takes the earlier ones, once no record needs them.
func (c *Claim) Share(ctx context.Context, writer string) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.Sandbox.Family, tx.Sandbox.Writer = new(tx.Scope()), writer
		return nil
	})
	return err
}

// WriterToken is what the objects that a running attempt may yet commit are named after.
func (r *Record) WriterToken() string {
	if r.Sandbox != nil && r.Sandbox.Writer != "" {
		return r.Sandbox.Writer
	}
	return r.Token
}

// Fork records a copy of the claim's sandbox, as of its last checkpoint and snapshot. The caller
// has committed no other since Share. If it has taken no snapshot just now, noSnapshot says why.
func (c *Claim) Fork(ctx context.Context, f Fork, noSnapshot string) error {
	return c.ledger.fork(ctx, &c.Entry.Record, f, noSnapshot, func(parent *Entry) error {
		if parent.Token != c.Entry.Token {
			return ErrFenced
		}
		return nil
	})
}

func (l *Ledger) fork(ctx context.Context, seen *Record, f Fork, noSnapshot string, check func(parent *Entry) error) error {
	_, err := l.update(ctx, SandboxKey(f.ID), nil, func(tx *txn) error {
		parent, err := l.load(ctx, seen.ID, specField, stateField)
		switch {
		case err != nil:
			return err
		case parent.Incarnation != seen.Incarnation:
			return notFound(seen.ID)
		case tx.exists():
			return cmp.Or(tx.checkForkOf(parent.Entry), errUnchanged)
		}
		tx.createSandbox(f.Of(parent.Entry), f.Incarnation)
		if tx.inherit(parent); f.FilesOnly {
			tx.dropProcesses()
		} else if noSnapshot != "" || tx.Stored == nil && tx.Dropped == "" {
			tx.dropProcesses()
			tx.Snapshot, tx.Dropped = nil, "its parent has no snapshot: "+cmp.Or(noSnapshot, parent.Message)
		}
		return check(parent.Entry)
	})
	return err
}

func (tx *txn) inherit(parent loaded) {
	tx.takeFrom(parent.Entry)
	tx.Sandbox.Family, tx.Sandbox.ForkedFrom, tx.Sandbox.SavedAt = parent.Sandbox.Family, parent.SandboxID(), parent.Sandbox.SavedAt
	tx.Checkpoint, tx.Files, tx.Lenders, tx.StateSum = parent.Checkpoint, parent.Files, parent.Lenders, parent.StateSum
	tx.Snapshot, tx.Stored, tx.Dropped, tx.Memory = parent.Snapshot, parent.Stored, parent.Dropped, parent.Memory
	if state := parent.state(); state != nil {
		tx.set(stateField, state)
		tx.adds += len(state)
	}
	tx.Events++
}
