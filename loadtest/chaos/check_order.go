package chaos

import (
	"fmt"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// order checks that a task started no sooner than it might, and with the file that it was to be given.
func (c *checker) order(tasks map[string]*TaskHistory) {
	if len(c.Status.Attempts) == 0 {
		failed := count(c.needs(), func(id string) bool { return tasks[id].Status.State != schemas.StateSucceeded })
		c.require(c.Status.State != schemas.StateFailed || failed > 0, rightEnd, "it failed with no attempt (%s), and not for a task that it needs", c.Status.Message)
		return
	}
	started := c.Status.Attempts[0].StartedAt
	c.require(notBefore(started, c.StartAt), noEarlyStart, "it started at %s, and its start_at is %s", started, c.StartAt)
	for _, id := range c.needs() {
		need := tasks[id].Status
		c.require(need.State == schemas.StateSucceeded && notBefore(started, need.EndedAt), noEarlyStart,
			"it started at %s, and %s is %s since %s", started, id, need.State, need.EndedAt)
	}
	for _, report := range c.Reports {
		if report.Start && c.FilesFrom != "" {
			c.require(report.Given == tasks[c.FilesFrom].stepsFile(), filesArrive, "process %d was given %q by %s", report.Process, report.Given, c.FilesFrom)
		}
	}
}

func notBefore(t, limit time.Time) bool { return !t.Add(clockSlack).Before(limit) }

// overLimit counts, at each first start, the tasks with the same key that had started and not ended.
func overLimit(tasks []*TaskHistory) (found []Violation) {
	byKey := map[[2]string][]*TaskHistory{}
	for _, task := range tasks {
		if key := [2]string{task.Owner, task.Concurrency.Key}; key[1] != "" && len(task.Status.Attempts) > 0 {
			byKey[key] = append(byKey[key], task)
		}
	}
	for key, sharing := range byKey {
		for _, task := range sharing {
			at := task.Status.Attempts[0].StartedAt
			n := count(sharing, func(other *TaskHistory) bool {
				return other == task || !other.Status.Attempts[0].StartedAt.After(at) && !notBefore(at, other.Status.EndedAt)
			})
			if n > task.Concurrency.Limit {
				found = append(found, Violation{keyLimit, task.ID, fmt.Sprintf("with it, %d tasks of the key %s were under way at %s", n, key, at)})
			}
		}
	}
	return found
}
