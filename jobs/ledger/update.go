package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/internal/wire"
	"github.com/rekindle-vm/rekindle/schemas"
)

// update applies change to an entry, which it reads with the given large fields,
// and then publishes the entry's outbox. If another change gets in first, it
// starts over.
func (l *Ledger) update(ctx context.Context, id string, fields []string, change func(*txn) error) (*Entry, error) {
	for {
		e, err := l.load(ctx, id, fields...)
		if err != nil {
			return nil, err
		}
		tx := l.begin(e)
		if err = change(tx); err == nil {
			err = l.commit(ctx, tx)
		}
		switch {
		case errors.Is(err, errStale):
		case err == nil, errors.Is(err, errUnchanged):
			return l.tryPublish(ctx, tx.Entry), nil
		default:
			return nil, err
		}
	}
}

// updateFrom is update with a guess at the entry, which may be nil. A guess can be wrong,
// so a change that fails on it is tried again on the entry as read.
func (l *Ledger) updateFrom(ctx context.Context, guess *Entry, id string, fields []string, change func(*txn) error) (*Entry, error) {
	if guess = l.estimate.guess(guess); guess == nil {
		return l.update(ctx, id, fields, change)
	}
	if tx := l.begin(loaded{Entry: guess}); change(tx) == nil {
		if err := l.commit(ctx, tx); err == nil {
			return l.tryPublish(ctx, tx.Entry), nil
		} else if !errors.Is(err, errStale) && !errors.Is(err, ErrFull) {
			return nil, err
		}
	}
	return l.update(ctx, id, fields, change)
}

func (l *Ledger) begin(e loaded) *txn {
	e.OfferNow = false
	tx := &txn{loaded: e, before: e.Record, ledger: e.LedgerID, upgraded: l.upgraded.Load()}
	if e.exists() {
		tx.indexed = e.indexes()
	}
	return tx
}

// tryPublish publishes the outbox of an entry that has just changed, and returns the entry.
func (l *Ledger) tryPublish(ctx context.Context, e *Entry) *Entry {
	// What cannot be published now stays in the outbox, for the next change or the reconciler.
	// The change itself may end the caller's context, as a finish does by ending its claim.
	_ = l.publish(context.WithoutCancel(ctx), e)
	return e
}

var errStale = errors.New("changed since it was read")

func (l *Ledger) commit(ctx context.Context, tx *txn) error {
	if tx.adds > 0 {
		if err := l.shares.Check(ctx, tx.Owner, int64(tx.adds)); err != nil {
			return err
		}
	}
	var recalled string
	if tx.inTurn {
		recalled = tx.place()
	}
	args := []any{tx.ID, tx.ledger, tx.rev, tx.takeover.Milliseconds(), tx.cap.size, tx.newLease.Milliseconds(), tx.Owner, tx.workOverhead(), tx.source.rev, recalled}
	if tx.removes {
		tx.erase()
	} else {
		tx.store()
	}
	tx.updateTimetable()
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
	asked := time.Now()
	cmd, err := l.run(ctx, script, []string{taskKey(tx.ID), tx.cap.index, taskKey(tx.source.id), ownersLineKey(tx.Queue, tx.Owner)}, args...)
	if err != nil {
		return err
	}
	reply := cmd.Val().([]any)
	if err := map[any]error{"stale": errStale, "capped": tx.cap.refusal, "in line": ErrNotOffered}[reply[0]]; err != nil {
		return err
	}
	l.estimate.observe(tx.LedgerID, time.UnixMicro(reply[1].(int64)).UTC(), asked)
	tx.OfferNow = reply[2].(int64) == 1
	if (reply[3].(int64) == 1 || !tx.alarm().IsZero()) && l.OnSchedule != nil {
		l.OnSchedule(tx.Queue)
	}
	if tx.State != tx.before.State && l.OnTransition != nil {
		l.OnTransition(tx.before.State, tx.Entry)
	}
	return nil
}

// errUnchanged ends a change that has nothing to write, or was already written.
var errUnchanged = errors.New("unchanged")

// txn is one try at a change: the entry as read, edited in place.
type txn struct {
	loaded
	// ledger, before and indexed are as read. The record is a shallow copy.
	ledger  string
	before  Record
	indexed []string

	commands [][]any
	err      error

	grows    bool          // refuse it if Redis is full
	adds     int           // refuse it unless the owner's share allows this many bytes
	takeover time.Duration // refuse it unless a lease of this term has lapsed
	inTurn   bool          // refuse it if the task is in line, and not offered
	newLease time.Duration // a new lease's term
	removes  bool
	// cap refuses it if an index has so many members. A size of zero is none.
	cap struct {
		index   string
		size    int
		refusal error
	}
	// room is how many offers its queue may have for the task to be offered at once.
	room int
	// upgraded says that no daemon is left which knows nothing of stages.
	upgraded bool
	// source is a record whose stored data this one comes to share. It must be as it was read, or that may be gone.
	source struct{ id, rev string }
}

func (tx *txn) limit(index string, size int, refusal error) {
	tx.cap.index, tx.cap.size, tx.cap.refusal = index, size, refusal
}

func (tx *txn) takeFrom(source *Entry) { tx.source.id, tx.source.rev = source.ID, source.rev }

// store writes the record, and keeps all that derives from it in step.
func (tx *txn) store() {
	tx.rev = NewToken()
	tx.do("HSET", taskKey(tx.ID), revField, tx.rev, recordField, tx.encode(&tx.Record),
		tokenField, tx.Token, termField, tx.Lease.Milliseconds(), cancelField, tx.CancelRequested)
	tx.reindex(tx.indexed, tx.indexes())
	tx.updateWaiting()
	tx.updateLine()
	tx.updateGates()
	if tx.Token == "" && tx.before.Token != "" {
		tx.do("ZREM", leasesKey, tx.ID)
	}
	if tx.Sandbox != nil {
		tx.updateTimers()
	}
	if tx.Inactive() && !tx.kept() && !slices.ContainsFunc(tx.Deliveries, isPending) {
		tx.do("ZADD", finishedKey, tx.EndedAt.UnixMilli(), tx.ID)
	} else if tx.before.Inactive() {
		tx.do("ZREM", finishedKey, tx.ID)
	}
}

// workOverhead is what the record's work message holds beside the spec, or 0 if it has no message.
func (tx *txn) workOverhead() int {
	if tx.removes || !tx.IsTask() || tx.State.Final() {
		return 0
	}
	return WorkOverhead
}

func (tx *txn) erase() {
	tx.do("DEL", taskKey(tx.ID), outboxKey(tx.ID), readersKey(tx.ID))
	tx.do("ZREM", finishedKey, tx.ID)
	tx.do("ZREM", unpublishedKey, tx.ID)
	tx.do("ZREM", leasesKey, tx.ID)
	tx.do("ZREM", alarmsKey, tx.ID)
	if tx.Sandbox != nil {
		tx.do("ZREM", timersKey, tx.ID)
		tx.do("HDEL", keysKey, tx.ID)
	}
	for _, d := range tx.Deliveries {
		tx.setNextTry(d.ID, time.Time{})
	}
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
func (tx *txn) emit(event schemas.Event) {
	tx.Events++
	if tx.Sandbox != nil {
		return
	}
	event.Task, event.Incarnation, event.Seq = tx.ID, tx.Incarnation, tx.Events
	event.Time, event.Attempt = tx.Now, len(tx.Attempts)
	encoded := tx.encode(event)
	tx.outbox = append(tx.outbox, encoded)
	tx.do("ZADD", outboxKey(tx.ID), event.Seq, encoded)
	tx.do("ZADD", unpublishedKey, "NX", tx.Now.UnixMilli(), tx.ID)
}

// storeSpec writes the spec field, once tx.VM is set.
func (tx *txn) storeSpec(spec any) {
	encoded := tx.encode(spec)
	tx.set(specField, encoded)
	tx.Blobs, tx.Sources, tx.adds = tx.VM.Blobs(), tx.VM.Sources(), len(encoded)+recordSize
}

func (tx *txn) set(field string, value any) { tx.do("HSET", taskKey(tx.ID), field, value) }

func (tx *txn) do(command ...any) { tx.commands = append(tx.commands, command) }

func (tx *txn) encode(v any) string {
	data, err := wire.Marshal(v)
	tx.err = errors.Join(tx.err, err)
	return string(data)
}

// clone copies what a change edits in place.
func (e *Entry) clone() *Entry {
	c := *e
	c.Attempts, c.outbox = slices.Clone(e.Attempts), slices.Clone(e.outbox)
	if e.Sandbox != nil {
		c.Sandbox = new(*e.Sandbox)
	}
	return &c
}
