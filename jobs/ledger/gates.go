package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/schemas"
)

// A task passes its gates before it joins the line, and nothing polls one that stands at a gate.
// A change that may open a gate pokes the task in the same commit, and a time that will sets an
// alarm. A scheduler then calls [Ledger.Advance], which looks at everything afresh.

// Stage says what stands between a task and its next attempt.
type Stage string

// The stages. Those after InLine are the gates, in the order in which they are passed.
const (
	// Delivered is none: the task has a VM, has ended, or goes on under the work message that it has.
	Delivered Stage = ""
	InLine    Stage = "line"
	Suspended Stage = "waits" // until one of its Waits is over
	AtTasks   Stage = "tasks" // until none is Pending
	AtTime    Stage = "time"  // until NotBefore
	AtKey     Stage = "key"   // until it is Seated
)

func (s Stage) gated() bool { return s != Delivered && s != InLine }

// proceed takes a task to the first gate that it has yet to pass, or into the line.
func (tx *txn) proceed() {
	switch {
	case !tx.upgraded: // an older runner would not take it out again
		tx.Stage = Delivered
	case len(tx.Pending) > 0:
		tx.Stage = AtTasks
		tx.poke(tx.ID + thorough) // they may have ended already
	case tx.NotBefore.After(tx.Now):
		tx.Stage = AtTime
	case tx.Concurrency.Key != "" && !tx.Seated:
		tx.Stage = AtKey
	default:
		tx.Stage = InLine
	}
}

// thorough follows an id in a poke, if one of the task's needs may have failed. Otherwise only the first few are read.
const thorough = "!"

func (tx *txn) poke(id string) { tx.do("POKE", id) }

// pokeAtEnd tells all whom a task's end concerns.
func (tx *txn) pokeAtEnd() {
	if tx.State == schemas.StateSucceeded {
		tx.do("POKEALL", neededIndex(tx.ID), -1)
	} else {
		tx.do("POKEALL", neededIndex(tx.ID), -1, thorough)
	}
	if tx.Lineage.Parent != "" {
		tx.poke(tx.Lineage.Parent)
	}
	if tx.State == schemas.StateCancelled && len(tx.Attempts) > 0 {
		tx.poke(tx.ID) // for its children
	}
}

// seatsIndex holds the tasks that count towards a key's limit, and keyLineKey those that wait to, by rank and place.
func (r *Record) seatsIndex() string { return "rekindle:index:seats:" + r.scopedKey() }
func (r *Record) keyLineKey() string { return "rekindle:seating:" + r.scopedKey() }

// scopedKey keeps a guest's keys within its own tree, or it could hold up its owner's other tasks for ever.
func (r *Record) scopedKey() string {
	return r.Owner + ":" + r.Lineage.Root() + ":" + r.Concurrency.Key
}

// gateIndexes also keep the tasks that a record needs from being removed.
func (r *Record) gateIndexes() (keys []string) {
	if r.Seated {
		keys = append(keys, r.seatsIndex())
	}
	if !r.State.Final() {
		for _, id := range slices.Concat(r.Pending, r.Sources) {
			keys = append(keys, neededIndex(id))
		}
	}
	return keys
}

// alarm is when a record is to be advanced even if nothing pokes it, or zero.
func (r *Record) alarm() (at time.Time) {
	switch r.Stage {
	case AtTime:
		return r.NotBefore
	case Suspended:
		for _, w := range r.Waits {
			if at.IsZero() || !w.Until.IsZero() && w.Until.Before(at) {
				at = w.Until
			}
		}
	}
	return at
}

// updateGates keeps alarms and the lines for keys in step with a change.
func (tx *txn) updateGates() {
	if at := tx.alarm(); !at.IsZero() {
		tx.do("ZADD", alarmsKey, at.Add(time.Millisecond-1).UnixMilli(), tx.ID)
	} else if !tx.before.alarm().IsZero() {
		tx.do("ZREM", alarmsKey, tx.ID)
	}
	switch was, is := tx.before.Stage == AtKey, tx.Stage == AtKey; {
	case is && !was:
		tx.do("ZADD", tx.keyLineKey(), -tx.Priority, tx.place())
	case was && !is:
		tx.do("ZREM", tx.keyLineKey(), tx.before.place())
	case tx.Seated == tx.before.Seated:
		return
	}
	tx.do("POKEALL", tx.keyLineKey(), 0)
}

// waitsFor is for the status.
func (r *Record) waitsFor() (waits []schemas.Wait) {
	switch r.Stage {
	case AtTasks:
		return []schemas.Wait{{Tasks: r.Pending}}
	case AtTime:
		return []schemas.Wait{{Until: r.NotBefore}}
	}
	for _, w := range r.Waits {
		waits = append(waits, w.Wait)
	}
	return waits
}

var errNoSeat = errors.New("its key is at its limit")

// Advance takes a task through the gate that it stands at, if that is open. It returns any other record as it is.
func (l *Ledger) Advance(ctx context.Context, d Due) (*Entry, error) {
	var seen *Entry
	id, all := strings.CutSuffix(d.member, thorough)
	e, err := l.update(ctx, id, nil, func(tx *txn) (err error) {
		switch seen, tx.upgraded = tx.clone(), true; {
		case !tx.exists():
			return notFound(id)
		case tx.Stage == Suspended:
			err = l.resume(ctx, tx)
		case tx.Stage == AtTasks:
			err = l.passTasks(ctx, tx, all)
		case tx.Stage == AtTime && !tx.NotBefore.After(tx.Now):
			tx.proceed()
		case tx.Stage == AtKey:
			tx.limit(tx.seatsIndex(), tx.Concurrency.Limit, errNoSeat)
			tx.Seated = true
			tx.pass()
		default:
			err = errUnchanged
		}
		return err
	})
	if errors.Is(err, errNoSeat) {
		return seen, nil
	}
	return e, err
}

// pass is proceed for a task that has become ready only now.
func (tx *txn) pass() {
	if tx.NotBefore.Before(tx.Now) {
		tx.NotBefore = tx.Now
	}
	tx.proceed()
}

func (l *Ledger) passTasks(ctx context.Context, tx *txn, all bool) error {
	var failure string
	pending, err := l.unfinished(ctx, tx.Pending, all, func(id string, need *Record) {
		if need == nil || need.Owner != tx.Owner {
			tx.FailedNeed, failure = id, fmt.Sprintf("it comes after task %s, which is gone", id)
		} else if need.State != schemas.StateSucceeded {
			tx.FailedNeed, failure = id, fmt.Sprintf("it comes after task %s, which ended as %s", id, need.State)
		}
	})
	switch {
	case err != nil:
		return err
	case failure != "":
		tx.end(schemas.StateFailed, failure)
	case len(pending) == len(tx.Pending):
		return errUnchanged
	case len(pending) == 0:
		tx.Pending = nil
		tx.pass()
	default:
		tx.Pending = pending
	}
	return nil
}

// unfinished leaves out the tasks that have ended or are gone, and shows those to ended. Unless it is to
// read all, it stops near the first that has not, so that waiting for many costs no more than their number.
func (l *Ledger) unfinished(ctx context.Context, ids []string, all bool, ended func(id string, r *Record)) (left []string, _ error) {
	for batch := 4; len(ids) > 0 && (all || left == nil); batch *= 2 {
		read := ids[:min(len(ids), batch)]
		records, err := l.Records(ctx, read...)
		if err != nil {
			return nil, err
		}
		for _, id := range read {
			if r := records[id]; r == nil || r.State.Final() {
				ended(id, r)
			} else {
				left = append(left, id)
			}
		}
		ids = ids[len(read):]
	}
	return append(left, ids...), nil
}

var unpokeScript = script("unpoke", "allow-oom")

// Due is a record to advance.
type Due struct {
	member string
	// poked is the score of its poke, or 0 for an alarm.
	poked float64
}

// Due returns up to n records that were poked, and up to n whose alarms rang at least
// lag ago. next is how long it will be until another's has, or zero if no other is set.
func (l *Ledger) Due(ctx context.Context, lag time.Duration, n int) (due []Due, next time.Duration, _ error) {
	var (
		poked, alarms *redis.ZSliceCmd
		now           *redis.TimeCmd
	)
	err := l.exec(ctx, func(p pipeline) {
		poked = p.ZRangeArgsWithScores(ctx, redis.ZRangeArgs{Key: pokedKey, Start: 0, Stop: n - 1})
		alarms, now = p.ZRangeArgsWithScores(ctx, redis.ZRangeArgs{Key: alarmsKey, Start: 0, Stop: n - 1}), p.Time(ctx)
	})
	for _, z := range poked.Val() {
		due = append(due, Due{z.Member.(string), z.Score})
	}
	for _, z := range alarms.Val() {
		if next := time.UnixMilli(int64(z.Score)).Add(lag).Sub(now.Val()); next > 0 {
			return due, next, err
		}
		due = append(due, Due{member: z.Member.(string)})
	}
	return due, 0, err
}

// Done says that a record has been advanced since it was due.
func (l *Ledger) Done(ctx context.Context, d Due) (err error) {
	if d.poked != 0 {
		_, err = l.run(ctx, unpokeScript, []string{pokedKey}, d.member, int64(d.poked))
	}
	return err
}
