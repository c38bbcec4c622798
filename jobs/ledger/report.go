package ledger

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Explain says in the task's status what the attempt is busy with, if anything.
func (c *Claim) Explain(ctx context.Context, message string) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.Message = message
		return nil
	})
	return err
}

// PinImage records the digest that this and every later attempt runs.
func (c *Claim) PinImage(ctx context.Context, digest string) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.ImageDigest, tx.Message = digest, ""
		return nil
	})
	return err
}

// Progress records the task's own account of how far it is.
func (c *Claim) Progress(ctx context.Context, p schemas.Progress) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.Progress = &p
		tx.note(schemas.Event{Type: schemas.EventProgress, Done: &p.Done, Total: &p.Total, Message: p.Message})
		return nil
	})
	return err
}

// Warn publishes a warning. A sandbox shows its last one as its message.
func (c *Claim) Warn(ctx context.Context, message string) error {
	_, err := c.write(ctx, func(tx *txn) error {
		if tx.Sandbox != nil {
			tx.Message = message
		}
		tx.note(schemas.Event{Type: schemas.EventWarning, Message: message})
		return nil
	})
	return err
}

// Checkpoint commits state and files as one. A nil state leaves the task
// without one, as automatic checkpoints do.
//
// ErrFull means that it was not committed and never will be. After any other
// error it may have been, so the files must be kept, and the same call repeated
// until it succeeds or is fenced.
func (c *Claim) Checkpoint(ctx context.Context, state []byte, files checkpoint.Ref) error {
	return c.CheckpointAsOf(ctx, state, files, time.Now())
}

// CheckpointAsOf is Checkpoint for files that were read at an earlier time, by this host's clock.
func (c *Claim) CheckpointAsOf(ctx context.Context, state []byte, files checkpoint.Ref, read time.Time) error {
	once := func(change func(*txn)) (*Task, error) {
		return c.write(ctx, func(tx *txn) error {
			if tx.CheckpointSeq() > c.seq {
				return errUnchanged
			}
			change(tx)
			return nil
		})
	}
	t, err := once(func(tx *txn) {
		tx.adds = len(state) - c.stateSize
		if tx.checkpoint(state, files); tx.Sandbox != nil {
			tx.Sandbox.SavedAt = read.UTC()
		}
	})
	refusal := err
	if errors.Is(refusal, ErrFull) {
		// This write also changes the revision, which voids any earlier try still in flight.
		t, err = once(func(tx *txn) {
			tx.note(schemas.Event{Type: schemas.EventWarning, Message: "checkpoint refused: " + refusal.Error()})
		})
	}
	switch {
	case err != nil:
		return err
	case t.CheckpointSeq() == c.seq:
		return refusal
	case state != nil:
		c.stateSize = len(state)
	}
	c.seq = t.CheckpointSeq()
	return nil
}

func (tx *txn) checkpoint(state []byte, files checkpoint.Ref) {
	sum := tx.StateSum
	if state != nil {
		sum = fmt.Sprintf("%x", sha256.Sum256(state))
		tx.set(stateField, state)
	}
	if sum != tx.StateSum || files != tx.Files {
		tx.last().Advanced = true
	}
	tx.grows = true
	tx.StateSum, tx.Files = sum, files
	tx.Checkpoint = &schemas.Checkpoint{Seq: tx.CheckpointSeq() + 1, Time: tx.Now}
	tx.note(schemas.Event{Type: schemas.EventCheckpoint, Checkpoint: tx.Checkpoint.Seq})
}
