package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/retry"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Ticket names one round of one task or sandbox. A runner needs it to claim an attempt.
type Ticket struct {
	// Ledger is the id of the ledger that issued it.
	Ledger      string `json:"ledger"`
	ID          string `json:"id"`
	Incarnation string `json:"incarnation"`
	Round       int    `json:"round"`
	// Published is the seq of the last event that was published by then. The outbox may still hold it.
	Published int64 `json:"published,omitempty"`
}

// Ticket is the ticket for the task's current round.
func (e *Entry) Ticket() Ticket {
	return Ticket{Ledger: e.LedgerID, ID: e.ID, Incarnation: e.Incarnation, Round: e.Round, Published: e.published}
}

// The reasons why a ticket does not start an attempt.
var (
	// ErrStaleTicket means that its round is over, or its task was removed.
	ErrStaleTicket = errors.New("the ticket is stale")
	// ErrLedgerLost means that its task was lost with the ledger that issued it.
	ErrLedgerLost = errors.New("the ticket is from a lost ledger")
	// ErrCapped means that the owner has too many VMs running.
	ErrCapped = errors.New("the owner is at its cap")
	// ErrNotOffered means that its task is to wait in the ledger, which will offer it again.
	ErrNotOffered = errors.New("the task is not on offer")
)

// WaitError says that a task cannot start yet, and when to ask again.
type WaitError struct{ For time.Duration }

func (e *WaitError) Error() string { return fmt.Sprintf("the task cannot start for %s", e.For) }

// Waited is how long the task has been ready to start.
func (e *Entry) Waited() time.Duration { return e.Now.Sub(e.ready()) }

func (r *Record) ready() time.Time {
	if r.NotBefore.IsZero() {
		return r.CreatedAt
	}
	return r.NotBefore
}

// CheckTicket returns ErrLedgerLost or ErrStaleTicket if a ticket will never start an attempt.
func (l *Ledger) CheckTicket(ctx context.Context, ticket Ticket) error {
	e, err := l.load(ctx, ticket.ID)
	if err != nil {
		return err
	}
	return e.checkTicket(ticket)
}

func (e *Entry) checkTicket(ticket Ticket) error {
	switch {
	case !e.exists() && e.LedgerID != ticket.Ledger:
		return ErrLedgerLost
	case e.Incarnation != ticket.Incarnation, e.Round != ticket.Round, e.State.Final():
		return ErrStaleTicket
	}
	return nil
}

func (e *Entry) checkClaimable(ticket Ticket) error {
	switch err := e.checkTicket(ticket); {
	case err != nil:
		return err
	case e.Token != "":
		return &WaitError{For: max(e.leaseEnd.Sub(e.Now), e.Lease/10)}
	case e.Stage.gated():
		return ErrNotOffered
	case e.NotBefore.After(e.Now):
		return &WaitError{For: e.NotBefore.Sub(e.Now)}
	}
	return nil
}

// Inspect returns a ticket's task, without its large parts, if it could be
// claimed now. On the way, it ends an attempt whose lease has lapsed.
func (l *Ledger) Inspect(ctx context.Context, ticket Ticket, ownerCap int) (*Entry, error) {
	found, err := l.load(ctx, ticket.ID)
	e := found.Entry
	if err == nil && e.lapsed {
		e, err = l.Expire(ctx, ticket.ID)
	}
	if err == nil {
		err = e.checkClaimable(ticket)
	}
	if err != nil {
		return e, err
	}
	if recalled, err := l.AwaitsTurn(ctx, &e.Record); recalled {
		return e, ErrNotOffered
	} else if err != nil || ownerCap == 0 {
		return e, err
	}
	running, err := l.redis.ZCard(ctx, runningIndex(e.Owner)).Result()
	if err == nil && running >= int64(ownerCap) {
		err = ErrCapped
	}
	return e, err
}

// Claimant describes the runner that asks for a claim.
type Claimant struct {
	// Token comes from NewToken. Repeating a claim with its token is safe.
	Token          string
	Runner, Driver string
	Lease          time.Duration
	// Memory is what the runner has reserved.
	Memory int64
	// SnapshotKind is that of the snapshots which it can restore, if any.
	SnapshotKind string
	// OwnerCap limits the running tasks of one owner, on all runners. Zero is no limit.
	OwnerCap int
	// InTurn refuses a task whose offer has been recalled.
	InTurn bool
	// ImageDigest is pinned with the claim, unless the task has one. It may be empty.
	ImageDigest string
	// Guess, which may be nil, comes from [InitialRecord.Entry].
	Guess *Entry
}

// Claim is the right to write to one task, for one attempt. Each of its writes
// fails with ErrFenced once that right has passed on.
type Claim struct {
	// Entry and State are as they were when the attempt began.
	Entry *Entry
	State []byte

	ledger *Ledger
	mu     sync.Mutex // serializes its own writes
	last   *Entry     // as the last write left it, or nil if that is unknown
	seq    int64      // of the last checkpoint
	// stateSize is that of the last checkpoint's state.
	stateSize int
}

// Claim starts an attempt, under a lease that runs from no earlier than this call.
func (l *Ledger) Claim(ctx context.Context, ticket Ticket, by Claimant) (*Claim, error) {
	var state []byte
	e, err := l.updateFrom(ctx, by.Guess, ticket.ID, []string{specField, stateField}, func(tx *txn) error {
		if state = tx.state(); tx.Token == by.Token {
			return errUnchanged
		}
		if err := tx.checkClaimable(ticket); err != nil {
			return err
		}
		if tx.Memory != by.Memory { // it ran elsewhere since it was inspected
			return &WaitError{}
		}
		tx.published = min(ticket.Published, tx.Events)
		tx.start(by)
		return nil
	})
	if err != nil {
		return nil, err
	}
	c := &Claim{Entry: e, State: state, ledger: l, seq: e.CheckpointSeq(), stateSize: len(state)}
	c.remember(e)
	return c, nil
}

func (tx *txn) start(by Claimant) {
	tx.limit(runningIndex(tx.Owner), by.OwnerCap, ErrCapped)
	tx.inTurn, tx.Stage = by.InTurn && tx.Stage == InLine, Delivered
	if tx.Sandbox != nil {
		// Each wake starts a round, and only the last one is kept.
		tx.Round, tx.Attempts, tx.EndedAt = tx.Round+1, nil, time.Time{}
		tx.Sandbox.Timer.Paused = false
		tx.ensureKey()
	}
	tx.State, tx.Message, tx.Token, tx.Lease = schemas.StateRunning, "", by.Token, by.Lease
	tx.ImageDigest = cmp.Or(tx.ImageDigest, by.ImageDigest)
	a := schemas.Attempt{
		Number: len(tx.Attempts) + 1, Runner: by.Runner, Driver: by.Driver,
		BeganWith: origin(tx.CheckpointSeq()), ResumedFrom: tx.CheckpointSeq(), MemoryBytes: tx.Memory, StartedAt: tx.Now,
	}
	if tx.Stored != nil && tx.Stored.Kind == by.SnapshotKind {
		a.BeganWith, a.Snapshot = schemas.FromSnapshot, tx.Snapshot.Seq
	}
	tx.Attempts, tx.newLease = append(tx.Attempts, retry.Attempt{Attempt: a}), by.Lease
	tx.emit(schemas.Event{Type: schemas.EventStarted, Runner: by.Runner, MemoryBytes: tx.Memory, Checkpoint: a.ResumedFrom, Snapshot: a.Snapshot})
	switch {
	case tx.Dropped != "":
		tx.fallBack(tx.Dropped)
	case tx.Stored != nil && a.Snapshot == 0:
		tx.fallBack(fmt.Sprintf("fits no live runner: it needs one of kind %q", tx.Stored.Kind))
	}
}

// Attempt is the number of the claim's attempt.
func (c *Claim) Attempt() int { return len(c.Entry.Attempts) }

// CheckpointSeq is that of the last checkpoint. It must not be called while one is being committed.
func (c *Claim) CheckpointSeq() int64 { return c.seq }

// TimeLeft is how long the attempt's command may run.
func (c *Claim) TimeLeft() time.Duration {
	return retry.TimeLeft(c.Entry.TaskSpec, c.Entry.Attempts[c.Entry.RoundStart:])
}

// write applies a change if the claim still holds. The commit compares the
// revision that this check has read, so the two are one step.
func (c *Claim) write(ctx context.Context, change func(*txn) error) (*Entry, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, err := c.ledger.updateFrom(ctx, c.last, c.Entry.ID, nil, func(tx *txn) error {
		if !c.holds(tx) {
			return ErrFenced
		}
		tx.VM, tx.TaskSpec = c.Entry.VM, c.Entry.TaskSpec // which are not read again
		if c.last != nil {
			tx.published = min(c.last.published, tx.Events) // a restored Redis numbers events anew
		}
		return change(tx)
	})
	c.remember(e)
	return e, err
}

func (c *Claim) remember(e *Entry) {
	if c.last = nil; e != nil && len(e.outbox) == 0 {
		c.last = e
	}
}

// holds reports whether the record still names this claim. Once it does not, the claim is fenced.
func (c *Claim) holds(tx *txn) bool { return tx.Token == c.Entry.Token }

// LeaseStatus is what a renewal found of a claim.
type LeaseStatus int

// The statuses, as renew.lua numbers them.
const (
	LeaseLost       LeaseStatus = iota // the claim is over
	LeaseHeld                          // the lease was extended
	LeaseCancelling                    // extended, but a user wants the task stopped
)

// Renew extends the claims' leases to a term from now. A lease that has run out
// is extended too, as long as nobody has ended its attempt.
func (l *Ledger) Renew(ctx context.Context, term time.Duration, claims ...*Claim) ([]LeaseStatus, error) {
	keys, args := make([]string, len(claims)), []any{term.Milliseconds()}
	for i, c := range claims {
		keys[i] = taskKey(c.Entry.ID)
		args = append(args, c.Entry.ID, c.Entry.Token)
	}
	reply, err := l.run(ctx, renewScript, keys, args...)
	if err != nil {
		return nil, fmt.Errorf("renew leases: %w", err)
	}
	statuses := make([]LeaseStatus, len(claims))
	for i, n := range reply.Val().([]any) {
		statuses[i] = LeaseStatus(n.(int64))
	}
	return statuses, nil
}

// olderSilence is how long no daemon of an older format must have been heard, before the format is raised.
const olderSilence = 5 * time.Minute

// MarkReachable records that the ledger is reachable, and returns Redis's time. Every
// daemon calls it at an interval. Leases lapse only as heartbeats arrive, and a gap
// between heartbeats counts as an outage, after which no lease lapses for one term.
func (l *Ledger) MarkReachable(ctx context.Context, interval time.Duration) (time.Time, error) {
	silence := max(interval*3/2, 2*time.Second)
	reply, err := l.run(ctx, heartbeatScript, nil, format, NewToken(), silence.Milliseconds(), olderSilence.Milliseconds(), l.replication.Failover == nil)
	values, ran := reply.Val().([]any)
	if ran { // even if too few replicas confirmed it, since the count may have been lowered
		l.replication.counted.Store(values[2].(int64))
	}
	if err != nil {
		return time.Time{}, err
	}
	if stored := values[0].(int64); stored > format {
		return time.Time{}, fmt.Errorf("%w: Redis holds format %d and this program knows %d; upgrade it", ErrNewerFormat, stored, format)
	}
	l.upgraded.Store(values[0].(int64) == format)
	return time.UnixMilli(values[1].(int64)), nil
}
