package ledger

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/retry"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Claimant is a runner's offer to run a task.
type Claimant struct {
	// Token comes from NewToken. Repeating a claim with its token is safe.
	Token          string
	Runner, Driver string
	Lease          time.Duration
	// Memory is the room that the runner has reserved.
	Memory int64
	// OwnerCap limits the running tasks of one owner, on all runners. Zero is no limit.
	OwnerCap int
	// ImageDigest is pinned with the claim, unless the task has one. It may be empty.
	ImageDigest string
	// Guess, which may be nil, comes from [InitialRecord.Task].
	Guess *Task
}

// Claim is the right to write to one task, for one attempt. Each of its writes
// fails with ErrFenced once that right has passed on.
type Claim struct {
	// Task and State are as they were when the attempt began.
	Task  *Task
	State []byte

	ledger *Ledger
	mu     sync.Mutex // spares its own writes from racing each other
	last   *Task      // as the last of them left it, or nil if that is in doubt
	seq    int64      // of the last checkpoint
	// stateSize is that of the last checkpoint's state.
	stateSize int
}

// Claim starts an attempt, under a lease that runs from no earlier than this call.
func (l *Ledger) Claim(ctx context.Context, ticket Ticket, by Claimant) (*Claim, error) {
	var state []byte
	t, err := l.updateFrom(ctx, by.Guess, ticket.ID, []string{specField, stateField}, func(tx *txn) error {
		if state = tx.state(); tx.Token == by.Token {
			return errUnchanged
		}
		if err := tx.admits(ticket); err != nil {
			return err
		}
		if tx.Memory != by.Memory { // it ran elsewhere since it was inspected
			return &WaitError{}
		}
		tx.published = min(ticket.Published, tx.Events)
		tx.start(by)
		return nil
	})
	if errors.Is(err, ErrCapped) {
		return nil, errors.Join(err, &WaitError{For: time.Second})
	} else if err != nil {
		return nil, err
	}
	c := &Claim{Task: t, State: state, ledger: l, seq: t.CheckpointSeq(), stateSize: len(state)}
	c.remember(t)
	return c, nil
}

func (tx *txn) start(by Claimant) {
	if tx.ownerCap = by.OwnerCap; tx.Sandbox != nil {
		// Each waking is a round of its own, and only the last is remembered.
		tx.Round, tx.Attempts, tx.EndedAt = tx.Round+1, nil, time.Time{}
	}
	tx.State, tx.Message, tx.Token, tx.Lease = schemas.StateRunning, "", by.Token, by.Lease
	tx.ImageDigest = cmp.Or(tx.ImageDigest, by.ImageDigest)
	tx.Attempts = append(tx.Attempts, retry.Attempt{Attempt: schemas.Attempt{
		Number: len(tx.Attempts) + 1, Runner: by.Runner, Driver: by.Driver,
		ResumedFrom: tx.CheckpointSeq(), MemoryBytes: tx.Memory, StartedAt: tx.Now,
	}})
	tx.newLease = by.Lease
	tx.emit(schemas.Event{Type: schemas.EventStarted, Runner: by.Runner, MemoryBytes: tx.Memory, Checkpoint: tx.CheckpointSeq()})
}

// Attempt is the number of the claim's attempt.
func (c *Claim) Attempt() int { return len(c.Task.Attempts) }

// TimeLeft is how long the attempt's command may run.
func (c *Claim) TimeLeft() time.Duration {
	return retry.TimeLeft(c.Task.Spec, c.Task.Attempts[c.Task.RoundStart:])
}

// write applies a change if the claim still holds. The commit compares the
// revision that this check has read, so the two are one step.
func (c *Claim) write(ctx context.Context, change func(*txn) error) (*Task, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, err := c.ledger.updateFrom(ctx, c.last, c.Task.ID, nil, func(tx *txn) error {
		if !c.holds(tx) {
			return ErrFenced
		}
		if tx.Spec = c.Task.Spec; c.last != nil {
			tx.published = min(c.last.published, tx.Events) // a restored Redis numbers events anew
		}
		return change(tx)
	})
	c.remember(t)
	return t, err
}

func (c *Claim) remember(t *Task) {
	if c.last = nil; t != nil && len(t.outbox) == 0 {
		c.last = t
	}
}

// holds is the fence.
func (c *Claim) holds(tx *txn) bool { return tx.Token == c.Task.Token }
