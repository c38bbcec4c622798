package chaos

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// grants checks that a task's memory only grows, up to its ceiling, and that it is not killed below that without a word.
func (c *checker) grants(events []schemas.Event) {
	grant, refused := int64(taskMemory), false
	for _, e := range events {
		switch {
		case e.Type == schemas.EventStarted, e.Type == schemas.EventGrew:
			c.require(grant <= e.MemoryBytes && e.MemoryBytes <= int64(taskMaxMemory), grantsFit,
				"event %d grants %v after %v", e.Seq, schemas.Size(e.MemoryBytes), schemas.Size(grant))
			grant, refused = e.MemoryBytes, false
		case e.Type == schemas.EventWarning && strings.HasPrefix(e.Message, "memory stays at"):
			refused = true
		case e.Outcome == schemas.OutcomeOOM && e.Attempt <= len(c.Status.Attempts) && killedInGuest(c.Status.Attempts[e.Attempt-1]):
			overflowed := c.Plan.Behaviour == worker.Overflows && grant == int64(taskMaxMemory)
			c.require(refused || overflowed, rightEnd, "attempt %d was killed at %v, where it should have grown", e.Attempt, schemas.Size(grant))
		}
	}
}

// change is one change in what a runner has granted.
type change struct {
	runner string
	time   time.Time
	bytes  int64
}

// overcommitted adds up the grants of each runner over time.
func overcommitted(h *History) (found []Violation) {
	var changes []change
	for _, task := range h.all() {
		changes = append(changes, task.grantChanges()...)
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(a.time.Compare(b.time), cmp.Compare(a.bytes, b.bytes)) })
	granted := map[string]int64{}
	for _, c := range changes {
		if granted[c.runner] += c.bytes; c.bytes > 0 && granted[c.runner] > h.RunnerMemory {
			found = append(found, Violation{Rule: grantsFit, Detail: fmt.Sprintf("at %s, %s had granted %v of its %v",
				c.time.Format(time.StampMilli), c.runner, schemas.Size(granted[c.runner]), schemas.Size(h.RunnerMemory))})
		}
	}
	return found
}

// grantChanges counts an attempt only until the event before its last. A runner frees the memory
// before it records the end, and one that was killed starts afresh before its leases run out.
func (h *TaskHistory) grantChanges() (changes []change) {
	events, _ := (&checker{TaskHistory: h}).storedEvents()
	var runner string
	var held int64
	for i, e := range events {
		switch {
		case e.Type == schemas.EventStarted, e.Type == schemas.EventGrew:
			runner = cmp.Or(e.Runner, runner)
			changes, held = append(changes, change{runner, e.Time, e.MemoryBytes - held}), e.MemoryBytes
		case held > 0 && endsAttempt(e):
			changes, held = append(changes, change{runner, events[i-1].Time, -held}), 0
		}
	}
	return changes
}
