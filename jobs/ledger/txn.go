package ledger

import (
	"errors"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/internal/wire"
	"github.com/rekindle-vm/rekindle/schemas"
)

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

func (tx *txn) set(field string, value any) { tx.do("HSET", taskKey(tx.ID), field, value) }

func (tx *txn) do(command ...any) { tx.commands = append(tx.commands, command) }

func (tx *txn) encode(v any) string {
	data, err := wire.Marshal(v)
	tx.err = errors.Join(tx.err, err)
	return string(data)
}
