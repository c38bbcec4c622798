package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/cron"
	"github.com/rekindle-vm/rekindle/schemas"
)

const schedulePrefix = "schedule:"

func scheduleKey(owner, id string) string { return schedulePrefix + owner + ":" + id }

// Timetable is a schedule's part of its record. Its task is stored as a task's spec is.
type Timetable struct {
	Cron     string          `json:"cron"`
	Timezone string          `json:"timezone"`
	Overlap  schemas.Overlap `json:"overlap"`
	Paused   bool            `json:"paused,omitempty"`
	// Next is the due time that has yet to be dealt with. RetryAt is set once a store has failed it.
	Next     time.Time `json:"next,omitzero"`
	RetryAt  time.Time `json:"retry_at,omitzero"`
	LastDue  time.Time `json:"last_due,omitzero"`
	LastTask string    `json:"last_task,omitempty"`
}

// Schedule is a schedule as users see it.
func (e *Entry) Schedule() schemas.Schedule {
	t := e.Timetable
	return schemas.Schedule{
		ID: strings.TrimPrefix(e.ID, scheduleKey(e.Owner, "")), Owner: e.Owner, CreatedAt: e.CreatedAt,
		ScheduleSpec: schemas.ScheduleSpec{Cron: t.Cron, Timezone: t.Timezone, Overlap: t.Overlap, Task: e.TaskSpec},
		Paused:       t.Paused, NextAt: t.Next, LastDueAt: t.LastDue, LastTask: t.LastTask, Message: e.Message,
	}
}

func noSchedule(owner, id string) error {
	return missing(fmt.Sprintf("owner %s has no schedule %q; `rekindle schedule ls` lists them", owner, id))
}

// Schedule reads a schedule.
func (l *Ledger) Schedule(ctx context.Context, owner, id string) (*Entry, error) {
	e, err := l.Get(ctx, scheduleKey(owner, id))
	if errors.Is(err, ErrNotFound) {
		return nil, noSchedule(owner, id)
	}
	return e, err
}

// SetSchedule makes a schedule for its task's owner, or changes it. The spec has its defaults filled in.
func (l *Ledger) SetSchedule(ctx context.Context, id string, spec schemas.ScheduleSpec) (*Entry, error) {
	if err := l.requireUpgrade(ctx, "schedules"); err != nil {
		return nil, err
	}
	owner := spec.Task.Owner
	return l.update(ctx, scheduleKey(owner, id), largeFields, func(tx *txn) error {
		t := &tx.Timetable
		sameTimes := t.Cron == spec.Cron && t.Timezone == spec.Timezone
		if !tx.exists() {
			tx.replace(Record{ID: scheduleKey(owner, id), Owner: owner})
			tx.limit(Filter{Kind: Schedules, Owner: owner}.indexes()[1], schemas.MaxSchedules,
				conflict(fmt.Sprintf("owner %s has %d schedules, which is the limit: remove one first", owner, schemas.MaxSchedules)))
		} else if sameTimes && t.Overlap == spec.Overlap && tx.TaskSpec.Equal(spec.Task) {
			return errUnchanged
		}
		t.Cron, t.Timezone, t.Overlap = spec.Cron, spec.Timezone, spec.Overlap
		tx.setTaskSpec(spec.Task)
		tx.Sources, tx.grows = spec.Task.Needs(), true // which keeps those tasks
		if sameTimes {
			return nil
		}
		return tx.plan(tx.Now, tx.Now)
	})
}

// PauseSchedule pauses a schedule, or resumes it from now.
func (l *Ledger) PauseSchedule(ctx context.Context, owner, id string, paused bool) (*Entry, error) {
	return l.update(ctx, scheduleKey(owner, id), largeFields, func(tx *txn) error {
		switch {
		case !tx.exists():
			return noSchedule(owner, id)
		case tx.Timetable.Paused == paused:
			return errUnchanged
		}
		tx.Timetable.Paused = paused
		return tx.plan(tx.Now, tx.Now)
	})
}

// RemoveSchedule deletes a schedule, and leaves its tasks.
func (l *Ledger) RemoveSchedule(ctx context.Context, owner, id string) error {
	return l.removeNamed(ctx, scheduleKey(owner, id), noSchedule(owner, id))
}

// plan sets the next due time. See [cron.Times.Next].
func (tx *txn) plan(since, after time.Time) error {
	t := &tx.Timetable
	times, err := cron.Parse(t.Cron, t.Timezone)
	if err != nil {
		return err
	}
	if t.Next, t.RetryAt = (time.Time{}), (time.Time{}); !t.Paused {
		t.Next = times.Next(since, after)
	}
	return nil
}
