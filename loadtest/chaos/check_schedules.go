package chaos

import (
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

// recovery is how long after a fault has healed a server may still be waiting for a store's answer.
const recovery = 15 * time.Second

// dueAt reads a task's due time from its id. It is zero if that has none.
func (s *ScheduleHistory) dueAt(task *TaskHistory) time.Time {
	stamp, _, _ := strings.Cut(strings.TrimPrefix(task.ID, s.ID+"-"), "-")
	due, _ := time.Parse("20060102T150405Z", stamp)
	return due
}

func (s *ScheduleHistory) dueAfter(t time.Time) time.Time { return t.Truncate(s.Every).Add(s.Every) }

// check goes through the tasks by due time. Each stands for all the times until it was made.
func (s *ScheduleHistory) check(faults []fleet.Injection) []Violation {
	c := &checker{TaskHistory: &TaskHistory{Scenario: Scenario{ID: "schedule " + s.ID}}}
	explained := func(due, made time.Time) bool {
		return slices.ContainsFunc(faults, func(fault fleet.Injection) bool {
			return !strings.HasPrefix(fault.Victim, "runner") && span{due.Add(-recovery), made}.meets(fault)
		})
	}
	inTime := func(due, made time.Time) bool { return made.Sub(due) < s.Every || explained(due, made) }
	// The next task is due from first to last, which differ only where the rule for overlap skips times.
	first := s.dueAfter(s.Created)
	last, free := first, s.Created
	for _, task := range slices.SortedFunc(slices.Values(s.Tasks), func(a, b *TaskHistory) int { return s.dueAt(a).Compare(s.dueAt(b)) }) {
		due, made := s.dueAt(task), task.Status.CreatedAt
		c.require(!due.Before(first) && due.Equal(due.Truncate(s.Every)), oneTaskADueTime, "it made %s, when its next time was %s", task.ID, first)
		// A skip is recorded after it is decided, and stands for the times until then.
		c.require(!due.After(last) || s.Overlap == schemas.OverlapSkip && explained(last, due), oneTaskADueTime, "no task stands for %s; the next is %s", last, task.ID)
		c.require(notBefore(made, due) && inTime(due, made), oneTaskADueTime, "it made %s at %s, which no fault explains", task.ID, made)
		// A task is stamped before its commit, and the one before may end in between. Its start comes after that.
		overlaps := slices.ContainsFunc(task.Status.Attempts, func(a schemas.Attempt) bool { return !notBefore(a.StartedAt, free) })
		c.require(notBefore(made, free) || inTime(made, free) && !overlaps, oneTaskADueTime, "it made %s before the one before had ended", task.ID)
		first = s.dueAfter(slices.MaxFunc([]time.Time{due, made}, time.Time.Compare))
		if last = first; s.Overlap == schemas.OverlapSkip {
			free = task.Status.EndedAt
			last = s.dueAfter(free.Add(clockSlack))
		}
	}
	c.require(inTime(last, s.Stopped), oneTaskADueTime, "no task stands for %s, and it was stopped at %s", last, s.Stopped)
	return c.found
}
