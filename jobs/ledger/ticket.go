package ledger

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// Ticket is what a work message is good for: one round of one task.
type Ticket struct {
	// Ledger is the id of the ledger that issued it.
	Ledger      string `json:"ledger"`
	ID          string `json:"id"`
	Incarnation string `json:"incarnation"`
	Round       int    `json:"round"`
	// Published is the seq of the last event that was out by then. Its outbox may still hold it.
	Published int64 `json:"published,omitempty"`
}

// Ticket is the ticket for the task's current round.
func (t *Task) Ticket() Ticket {
	return Ticket{Ledger: t.Ledger, ID: t.ID, Incarnation: t.Incarnation, Round: t.Round, Published: t.published}
}

// The reasons why a ticket does not start an attempt.
var (
	// ErrSpent means that its round is over, or its task was removed.
	ErrSpent = errors.New("the ticket is spent")
	// ErrForgotten means that its task was lost with the ledger that issued it.
	ErrForgotten = errors.New("the ticket is from a lost ledger")
	// ErrCapped comes with a WaitError, when the owner has too many VMs running.
	ErrCapped = errors.New("the owner is at its cap")
)

// WaitError says that a task cannot start yet, and when to ask again.
type WaitError struct{ For time.Duration }

func (e *WaitError) Error() string { return fmt.Sprintf("the task cannot start for %s", e.For) }

// Waited is how long the task has been ready to start.
func (t *Task) Waited() time.Duration { return t.Now.Sub(t.ready()) }

func (r *Record) ready() time.Time {
	if r.NotBefore.IsZero() {
		return r.CreatedAt
	}
	return r.NotBefore
}

// RetryDelay is when to look again at a task that waits for others to make room.
// It grows with the wait, so that a long line of them costs the runners little.
func (t *Task) RetryDelay() time.Duration {
	delay := max(t.Waited()/4, time.Second)
	return delay/2 + rand.N(delay/2)
}

func (t *Task) admits(ticket Ticket) error {
	switch {
	case !t.exists() && t.Ledger != ticket.Ledger:
		return ErrForgotten
	case t.Incarnation != ticket.Incarnation, t.Round != ticket.Round, t.State.Final():
		return ErrSpent
	case t.Token != "":
		return &WaitError{For: max(t.leaseEnd.Sub(t.Now), t.Lease/10)}
	case t.NotBefore.After(t.Now):
		return &WaitError{For: t.NotBefore.Sub(t.Now)}
	}
	return nil
}

// Inspect returns a ticket's task, without its large parts, if it could be
// claimed now. On the way, it ends an attempt whose lease has lapsed.
func (l *Ledger) Inspect(ctx context.Context, ticket Ticket, ownerCap int) (*Task, error) {
	found, err := l.load(ctx, ticket.ID)
	t := found.Task
	if err == nil && t.lapsed {
		t, err = l.Expire(ctx, ticket.ID)
	}
	if err == nil {
		err = t.admits(ticket)
	}
	if err != nil || ownerCap == 0 {
		return t, err
	}
	running, err := l.redis.ZCard(ctx, runningIndex(t.Owner)).Result()
	if err == nil && running >= int64(ownerCap) {
		err = &WaitError{For: t.RetryDelay()}
	}
	return t, err
}
