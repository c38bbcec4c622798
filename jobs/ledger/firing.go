package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// A due time takes two commits. The first admits its task, if the schedule is still as it was read.
// The second moves the schedule on. Whoever repeats the first finds the task, since its id is the same.

// firingRetry is how long a due time waits after a store has failed it.
const firingRetry = 2 * time.Second

// ErrOverlap is the ErrConflict of a task that its schedule's rule for overlap forbids.
var ErrOverlap error = conflict("an earlier task of this schedule has not ended")

// unfinishedLimits are how many tasks of one schedule may be unfinished. Zero is any number.
var unfinishedLimits = map[schemas.Overlap]int{schemas.OverlapSkip: 1, schemas.OverlapQueue: 2}

func unfinishedIndex(schedule string) string { return "rekindle:index:unfinished:" + schedule }

func (t Timetable) alarm() time.Time { return cmp.Or(t.RetryAt, t.Next) }

// updateTimetable keeps schedulesKey in step with a change.
func (tx *txn) updateTimetable() {
	if at := tx.Timetable.alarm(); !at.IsZero() && !tx.removes {
		tx.do("ZADD", schedulesKey, at.UnixMilli(), tx.ID)
	} else if !tx.before.Timetable.alarm().IsZero() {
		tx.do("ZREM", schedulesKey, tx.ID)
	}
}

// DueSchedules returns the ids of the records of up to n schedules whose alarms have rung.
func (l *Ledger) DueSchedules(ctx context.Context, n int) ([]string, error) {
	now, err := l.redis.Time(ctx).Result()
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	return l.due(ctx, schedulesKey, now, n)
}

// IsDue reports whether a schedule's next time had come when it was read.
func (e *Entry) IsDue() bool { return !e.Timetable.Next.IsZero() && !e.Timetable.Next.After(e.Now) }

// Firing returns the submission of a schedule's task for a time. A key tells one
// that a user asks for from that of a due time, which has none.
func (e *Entry) Firing(at time.Time, key string) Submission {
	schedule := e.Schedule()
	task, stamp := schedule.TaskOf(schedule.ID), at.UTC().Format("20060102T150405Z")
	// Ids are global. No user sees the incarnation, so none can take this id first.
	task.ID = fmt.Sprintf("%.34s-%s-%.6x", schedule.ID, stamp, sha256.Sum256([]byte(e.Incarnation+stamp+key)))
	return Submission{Spec: task, schedule: e}
}

// admitFiring returns ErrFenced if the schedule has changed since it was read.
func (l *Ledger) admitFiring(ctx context.Context, s Submission) (_ *Entry, created bool, _ error) {
	return l.admit(ctx, s, func(tx *txn) error {
		if tx.exists() {
			return errUnchanged
		}
		if current, err := l.load(ctx, s.schedule.ID); err != nil || current.rev != s.schedule.rev {
			return cmp.Or(err, ErrFenced)
		}
		tx.ScheduledBy = s.schedule.ID
		tx.takeFrom(s.schedule)
		tx.limit(unfinishedIndex(s.schedule.ID), unfinishedLimits[s.schedule.Timetable.Overlap], ErrOverlap)
		return nil
	})
}

// MoveOn ends the due time at which a schedule was read. If that has no task, why is the
// reason, and retry keeps it due for another try.
func (l *Ledger) MoveOn(ctx context.Context, seen *Entry, why string, retry bool) error {
	due := seen.Timetable.Next
	_, err := l.updateIncarnation(ctx, &seen.Record, func(tx *txn) error {
		task, err := l.load(ctx, seen.Firing(due, "").Spec.ID)
		t, after := &tx.Timetable, tx.Now
		switch {
		case err != nil:
			return err
		case !t.Next.Equal(due), !task.exists() && tx.rev != seen.rev:
			return errUnchanged
		case task.exists():
			// The task stands for all that was due until it was made. What came later has yet to be caught up.
			t.LastTask, tx.Message, after = task.ID, "", task.CreatedAt
		default:
			tx.Message = why
		}
		if t.LastDue = due; after.Before(due) {
			after = due
		}
		if retry && !task.exists() {
			t.RetryAt = tx.Now.Add(firingRetry)
		} else if err := tx.plan(due, after); err != nil { // this host lacks the zone
			t.RetryAt, tx.Message = tx.Now.Add(firingRetry), err.Error()
		}
		return nil
	})
	return unlessNotFound(err)
}

// SetLastTask notes a task that a user has asked a schedule for.
func (l *Ledger) SetLastTask(ctx context.Context, seen *Record, id string) error {
	_, err := l.updateIncarnation(ctx, seen, func(tx *txn) error {
		tx.Timetable.LastTask = id
		return nil
	})
	return unlessNotFound(err)
}

func unlessNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}
