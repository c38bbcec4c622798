package ledger

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/retry"
	"github.com/rekindle-vm/rekindle/schemas"
)

// SetMessage says in the status what the attempt is busy with, if anything.
func (c *Claim) SetMessage(ctx context.Context, message string) error {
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

// Progress records the progress that the task reports.
func (c *Claim) Progress(ctx context.Context, p schemas.Progress) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.Progress = &p
		tx.emitOptional(schemas.Event{Type: schemas.EventProgress, Done: &p.Done, Total: &p.Total, Message: p.Message})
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
		tx.emitOptional(schemas.Event{Type: schemas.EventWarning, Message: message})
		return nil
	})
	return err
}

// Grow records a larger grant of memory.
func (c *Claim) Grow(ctx context.Context, memory int64) error {
	_, err := c.write(ctx, func(tx *txn) error {
		if tx.Memory == memory {
			return errUnchanged
		}
		tx.Memory, tx.last().MemoryBytes = memory, memory
		tx.emitOptional(schemas.Event{Type: schemas.EventGrew, MemoryBytes: memory})
		return nil
	})
	return err
}

// Checkpoint commits state and files as one. A nil state keeps the one
// before, if there is any: automatic checkpoints save only files.
//
// ErrFull means that it was not committed and never will be. After any other
// error it may have been, so the files must be kept, and the same call repeated
// until it succeeds or is fenced.
func (c *Claim) Checkpoint(ctx context.Context, state []byte, files checkpoint.Ref) error {
	return c.CheckpointAsOf(ctx, state, nil, files, time.Now())
}

// CheckpointAsOf is Checkpoint for files that were read at an earlier time, by this host's clock.
// taken counts the signals that the program has had, and is committed only with a state.
func (c *Claim) CheckpointAsOf(ctx context.Context, state []byte, taken map[string]int, files checkpoint.Ref, read time.Time) error {
	once := func(change func(*txn)) (*Entry, error) {
		return c.write(ctx, func(tx *txn) error {
			if tx.CheckpointSeq() > c.seq {
				return errUnchanged
			}
			change(tx)
			return nil
		})
	}
	e, err := once(func(tx *txn) {
		tx.adds = len(state) - c.stateSize
		if tx.checkpoint(state, files); state != nil {
			tx.Taken = taken
		}
		if tx.Sandbox != nil {
			tx.Sandbox.SavedAt = read.UTC()
		}
	})
	refusal := err
	if errors.Is(refusal, ErrFull) {
		// This write also changes the revision, so that an earlier try still in flight cannot commit.
		e, err = once(func(tx *txn) {
			tx.emitOptional(schemas.Event{Type: schemas.EventWarning, Message: "checkpoint refused: " + refusal.Error()})
		})
	}
	switch {
	case err != nil:
		return err
	case e.CheckpointSeq() == c.seq:
		return refusal
	case state != nil:
		c.stateSize = len(state)
	}
	c.seq = e.CheckpointSeq()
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
	tx.StateSum, tx.Files, tx.Dropped = sum, files, ""
	tx.Checkpoint = &schemas.Checkpoint{Seq: tx.CheckpointSeq() + 1, Time: tx.Now}
	tx.emitOptional(schemas.Event{Type: schemas.EventCheckpoint, Checkpoint: tx.Checkpoint.Seq})
}

// Ending is how an attempt ended.
type Ending struct {
	Outcome    schemas.Outcome
	Message    string
	ExitCode   *int
	PeakMemory int64
	// Memory, unless it is empty, replaces what RecordMemory stored.
	Memory []Reading
	// OutputEnd is how many bytes the task had written by then, in all its attempts.
	OutputEnd int64
	// Ran is how long the command ran.
	Ran time.Duration
	// Permanent marks a set-up failure that another try cannot fix.
	Permanent bool
	// Field names the part of the spec that a set-up failure is about, if that is known.
	Field string
	// RetryAfter marks a set-up failure that is a rate limit, and says how long it lasts.
	RetryAfter time.Duration
	// HostOOM marks a kill for memory by the host's kernel, and not by the guest's.
	HostOOM bool
	// Disturbed marks an attempt whose program may have been upset by a restore. See [retry.Attempt].
	Disturbed bool
	// Wants is the grant that a suspended attempt found no room for.
	Wants int64
	// Waits are what a suspended attempt was waiting for. The task goes on once one of them is over.
	Waits []Wait
	// LargestRunner caps the memory of the attempt after an OOM kill. Zero means unknown.
	LargestRunner int64
	// Result is kept if the task succeeds, and Files if it ends for good.
	Result json.RawMessage
	Files  checkpoint.Ref
}

// WouldEnd reports whether finishing like this would end the task for good, in
// which case its files are worth saving first.
func (c *Claim) WouldEnd(ctx context.Context, ending Ending) (bool, error) {
	ends := func(e *Entry) bool { return c.ledger.begin(loaded{Entry: e.clone()}).decide(ending).State.Final() }
	c.mu.Lock()
	last := c.last
	c.mu.Unlock()
	// The only change that the claim can have missed is a cancellation. That ends a task too, so a yes needs no read.
	if last != nil && ends(last) {
		return true, nil
	}
	e, err := c.write(ctx, func(*txn) error { return errUnchanged })
	return err == nil && ends(e), err
}

// Finish ends the attempt, and moves the task on as the retry rules say.
// ErrFenced may also mean that an earlier call, whose reply was lost, succeeded.
func (c *Claim) Finish(ctx context.Context, ending Ending) (*Entry, error) {
	return c.write(ctx, func(tx *txn) error {
		tx.recordMemory(ending.Memory)
		tx.finish(ending)
		return nil
	})
}

// Expire ends a task's attempt as lost, if its lease has lapsed.
func (l *Ledger) Expire(ctx context.Context, id string) (*Entry, error) {
	return l.update(ctx, id, largeFields, func(tx *txn) error {
		if !tx.lapsed {
			return errUnchanged
		}
		tx.takeover = tx.Lease
		attempt, lastRenewal := tx.last(), tx.leaseEnd.Add(-tx.Lease)
		tx.finish(Ending{
			Outcome: schemas.OutcomeLost,
			Message: fmt.Sprintf("runner %s was silent for %s", attempt.Runner, tx.Lease),
			Ran:     max(lastRenewal.Sub(attempt.StartedAt), 0),
		})
		return nil
	})
}

// decide closes the last attempt and asks the retry rules what follows.
func (tx *txn) decide(ending Ending) retry.Decision {
	tx.closeAttempt(ending)
	return retry.Decide(retry.History{
		Spec: tx.TaskSpec, Attempts: tx.Attempts[tx.RoundStart:], Checkpoint: tx.CheckpointSeq(),
		Snapshot: tx.snapshotToRestore(), Wants: ending.Wants, Cancelled: tx.CancelRequested,
	})
}

func (tx *txn) closeAttempt(ending Ending) {
	a := tx.last()
	a.Outcome, a.Message, a.ExitCode, a.EndedAt = ending.Outcome, ending.Message, ending.ExitCode, tx.Now
	a.PeakMemoryBytes, a.Ran, a.Permanent, a.RetryAfter = ending.PeakMemory, ending.Ran, ending.Permanent, ending.RetryAfter
	a.OutputEnd, a.HostOOM, a.Disturbed = ending.OutputEnd, ending.HostOOM, ending.Disturbed
	a.Field, a.LargestRunner = ending.Field, ending.LargestRunner
}

func (tx *txn) finish(ending Ending) {
	tx.Token, tx.Lease, tx.Waits = "", 0, nil
	if tx.Sandbox != nil {
		tx.finishSandbox(ending)
		return
	}
	next := tx.decide(ending)
	if tx.Memory = next.Memory; !next.FromSnapshot {
		tx.Stored = nil
	}
	if next.FromSnapshot && len(ending.Waits) > 0 {
		tx.suspend(ending.Waits)
		return
	}
	if !next.State.Final() {
		if tx.State, tx.Message, tx.NotBefore = next.State, next.Message, tx.Now.Add(next.Delay); next.Delay > 0 {
			tx.proceed()
		}
		tx.emit(schemas.Event{
			Type: schemas.EventRetrying, Outcome: ending.Outcome, ExitCode: ending.ExitCode,
			Message: next.Message, MemoryBytes: next.Memory,
		})
		return
	}
	if next.State == schemas.StateSucceeded && len(ending.Result) > 0 {
		tx.Result = ending.Result
		tx.set(resultField, []byte(ending.Result))
	}
	tx.FinalFiles = ending.Files
	tx.end(next.State, next.Message)
}
