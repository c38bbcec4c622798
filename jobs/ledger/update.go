package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/internal/wire"
	"github.com/rekindle-vm/rekindle/schemas"
)

// update applies change to a task, which it reads with the given large fields,
// and then publishes the task's outbox. If another change gets in first, it
// starts over.
func (l *Ledger) update(ctx context.Context, id string, fields []string, change func(*txn) error) (*Entry, error) {
	for {
		t, err := l.load(ctx, id, fields...)
		if err != nil {
			return nil, err
		}
		tx := begin(t)
		if err = change(tx); err == nil {
			err = l.commit(ctx, tx)
		}
		switch {
		case errors.Is(err, errMoved):
		case err == nil, errors.Is(err, errUnchanged):
			return l.announce(ctx, tx.Entry), nil
		default:
			return nil, err
		}
	}
}

// updateFrom is update with a guess at the task, which may be nil. Only a commit
// proves a guess, so a refusal is tried again on what is really there.
func (l *Ledger) updateFrom(ctx context.Context, guess *Entry, id string, fields []string, change func(*txn) error) (*Entry, error) {
	if guess = l.seen.guess(guess); guess == nil {
		return l.update(ctx, id, fields, change)
	}
	if tx := begin(loaded{Entry: guess}); change(tx) == nil {
		if err := l.commit(ctx, tx); err == nil {
			return l.announce(ctx, tx.Entry), nil
		} else if !errors.Is(err, errMoved) && !errors.Is(err, ErrFull) {
			return nil, err
		}
	}
	return l.update(ctx, id, fields, change)
}

func begin(t loaded) *txn {
	tx := &txn{loaded: t, before: t.Record, ledger: t.Ledger}
	if t.exists() {
		tx.indexed = t.indexes()
	}
	return tx
}

func (l *Ledger) announce(ctx context.Context, t *Entry) *Entry {
	// What cannot be published now stays in the outbox, for the next change or the reconciler.
	// The change itself may end the caller's context, as a finish does by ending its claim.
	_ = l.publish(context.WithoutCancel(ctx), t)
	return t
}

var errMoved = errors.New("changed since it was read")

func (l *Ledger) commit(ctx context.Context, tx *txn) error {
	if tx.adds > 0 {
		if err := l.shares.Check(ctx, tx.Owner, int64(tx.adds)); err != nil {
			return err
		}
	}
	args := []any{tx.ID, tx.ledger, tx.rev, tx.takeover.Milliseconds(), tx.ownerCap, tx.newLease.Milliseconds(), tx.Owner, tx.envelope()}
	if tx.removes {
		tx.erase()
	} else {
		tx.store()
	}
	if tx.err != nil {
		return fmt.Errorf("encode task %q: %w", tx.ID, tx.err)
	}
	for _, command := range tx.commands {
		args = append(append(args, len(command)), command...)
	}
	script := commitScript
	if tx.grows {
		script = growScript
	}
	cmd, err := l.run(ctx, script, []string{taskKey(tx.ID), runningIndex(tx.Owner)}, args...)
	if err != nil {
		return err
	}
	reply := cmd.Val().([]any)
	if err := map[any]error{"moved": errMoved, "capped": ErrCapped}[reply[0]]; err != nil {
		return err
	}
	l.seen.note(tx.Ledger, time.UnixMicro(reply[1].(int64)).UTC())
	if tx.State != tx.before.State && l.OnTransition != nil {
		l.OnTransition(tx.before.State, tx.Entry)
	}
	return nil
}

// errUnchanged ends a change that has nothing to write, or was already written.
var errUnchanged = errors.New("unchanged")

// txn is one try at a change: the task as read, edited in place.
type txn struct {
	loaded
	// ledger, before and indexed are as read. The record is a shallow copy.
	ledger  string
	before  Record
	indexed []string

	commands [][]any
	err      error

	grows    bool          // refuse it if Redis is full
	adds     int           // refuse it unless the owner's share has room for this many bytes
	takeover time.Duration // refuse it unless a lease of this term has lapsed
	ownerCap int           // refuse it if the owner has this many tasks running
	newLease time.Duration // a new lease's term
	removes  bool
}

// store writes the record, and keeps all that derives from it in step.
func (tx *txn) store() {
	tx.rev = NewToken()
	tx.do("HSET", taskKey(tx.ID), revField, tx.rev, recordField, tx.encode(&tx.Record),
		tokenField, tx.Token, termField, tx.Lease.Milliseconds(), cancelField, tx.CancelRequested)
	tx.reindex(tx.indexed, tx.indexes())
	tx.line()
	if tx.Token == "" && tx.before.Token != "" {
		tx.do("ZREM", leasesKey, tx.ID)
	}
	if tx.AtRest() {
		tx.do("ZADD", finishedKey, tx.EndedAt.UnixMilli(), tx.ID)
	} else if tx.before.AtRest() {
		tx.do("ZREM", finishedKey, tx.ID)
	}
}

// envelope is what the record's work message holds beside the spec, or 0 if it has no message.
func (tx *txn) envelope() int {
	if tx.removes || tx.Sandbox != nil || tx.State.Final() {
		return 0
	}
	return Envelope
}

func (tx *txn) erase() {
	tx.do("DEL", taskKey(tx.ID), outboxKey(tx.ID), readersKey(tx.ID))
	tx.do("ZREM", finishedKey, tx.ID)
	tx.do("ZREM", unpublishedKey, tx.ID)
	tx.do("ZREM", leasesKey, tx.ID)
	tx.reindex(tx.indexed, nil)
	tx.outbox = nil
}

func (tx *txn) reindex(before, after []string) {
	for _, key := range before {
		if !slices.Contains(after, key) {
			tx.do("ZREM", key, tx.position())
		}
	}
	for _, key := range after {
		if !slices.Contains(before, key) {
			tx.do("ZADD", key, 0, tx.position())
		}
	}
}

// emit numbers an event and puts it in the outbox. A sandbox has no subscribers.
func (tx *txn) emit(e schemas.Event) {
	if tx.Events++; tx.Sandbox != nil {
		return
	}
	e.Task, e.Incarnation, e.Seq = tx.ID, tx.Incarnation, tx.Events
	e.Time, e.Attempt = tx.Now, len(tx.Attempts)
	encoded := tx.encode(e)
	tx.outbox = append(tx.outbox, encoded)
	tx.do("ZADD", outboxKey(tx.ID), e.Seq, encoded)
	tx.do("ZADD", unpublishedKey, "NX", tx.Now.UnixMilli(), tx.ID)
}

// storeSpec writes the spec field, once tx.VM is set.
func (tx *txn) storeSpec(spec any) {
	encoded := tx.encode(spec)
	tx.set(specField, encoded)
	tx.Blobs, tx.adds = tx.VM.Blobs(), len(encoded)+recordSize
}

func (tx *txn) set(field string, value any) { tx.do("HSET", taskKey(tx.ID), field, value) }

func (tx *txn) do(command ...any) { tx.commands = append(tx.commands, command) }

func (tx *txn) encode(v any) string {
	data, err := wire.Marshal(v)
	tx.err = errors.Join(tx.err, err)
	return string(data)
}

// A change usually knows what it would read: a new task is absent, a fresh one is
// as its work message says, and a claim's is as its last write left it.
// So it first tries to commit on that guess. The commit checks a guess as it does a
// read, and a wrong one costs a round trip.

// estimateLife is how long Redis's time is reckoned from one reply.
const estimateLife = time.Second

// estimate is what the latest replies said of the ledger as a whole.
type estimate struct {
	mu     sync.Mutex
	ledger string
	// now was Redis's time, somewhat before at was this host's.
	now, at time.Time
}

func (s *estimate) note(ledger string, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A reply that was slow to arrive must not turn the clock back.
	if age := time.Since(s.at); ledger != s.ledger || age > estimateLife || now.After(s.now.Add(age)) {
		s.ledger, s.now, s.at = ledger, now, time.Now()
	}
}

func (s *estimate) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.at = time.Time{}
}

// Answering reports whether Redis has just answered, and has not failed since.
func (l *Ledger) Answering() bool { return l.seen.guess(&Entry{}) != nil }

// guess returns a task as if it had just been read, or nil if Redis has not answered lately.
// The zero Entry stands for one that does not exist.
func (s *estimate) guess(t *Entry) *Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	age := time.Since(s.at)
	if t == nil || age > estimateLife {
		return nil
	}
	guess := t.clone()
	guess.Ledger, guess.Now = s.ledger, s.now.Add(age).Truncate(time.Microsecond)
	if guess.Now.Before(t.Now) { // another host's reckoning may be a little ahead
		guess.Now = t.Now
	}
	return guess
}

// InitialRecord is a record as it was admitted, less the large parts that its spec has too.
type InitialRecord struct {
	Record Record `json:"record"`
	Rev    string `json:"rev"`
}

// InitialRecord is nil unless the task's only event is its first, and is published.
func (t *Entry) InitialRecord() *InitialRecord {
	if t.Events != 1 || len(t.outbox) > 0 {
		return nil
	}
	n := &InitialRecord{t.Record, t.rev}
	n.Record.Tags, n.Record.Blobs = nil, nil
	return n
}

// Entry is the guess that a first claim starts from. It is nil if n is.
func (n *InitialRecord) Entry(spec schemas.Task) *Entry {
	if n == nil {
		return nil
	}
	t := &Entry{Record: n.Record, VM: spec.VM(), TaskSpec: spec, Now: n.Record.CreatedAt, rev: n.Rev}
	t.Tags, t.Blobs = spec.Tags, t.VM.Blobs()
	return t
}

// clone copies what a change edits in place.
func (t *Entry) clone() *Entry {
	c := *t
	c.Attempts, c.outbox = slices.Clone(t.Attempts), slices.Clone(t.outbox)
	if t.Sandbox != nil {
		c.Sandbox = new(*t.Sandbox)
	}
	return &c
}
