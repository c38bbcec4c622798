package chaos

import (
	"encoding/json"
	"slices"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// testimony holds what the attempts saw against each other, and against the final state.
//
// An attempt's checkpoint can be committed only before the next attempt's claim.
// So every later attempt starts from it or from one that continues it, and the
// steps after an attempt's start are never an earlier attempt's.
func (c *checker) testimony() {
	for _, note := range c.Testimony {
		if note.Acked {
			c.acknowledged(note)
		} else {
			c.started(note)
		}
	}
	c.require(slices.IsSorted(c.State), noStaleWrite, "an attempt wrote after its successor: the state is %v", c.State)
}

func (c *checker) acknowledged(acked worker.Note) {
	c.require(c.State.Extends(acked.Trail), noRollback, "attempt %d committed %v, and the final state is %v", acked.Attempt, acked.Trail, c.State)
	for _, start := range c.Testimony {
		if start.Acked || start.Attempt <= acked.Attempt || start.Trail.Extends(acked.Trail) {
			continue
		}
		// Which came first cannot be told from here, and either breaks a promise.
		c.require(false, noStaleWrite, "attempt %d committed %v, and attempt %d started from %v: one is stale or the other rolled back",
			acked.Attempt, acked.Trail, start.Attempt, start.Trail)
	}
}

func (c *checker) started(start worker.Note) {
	want := start.Trail.Files().Sum()
	c.require(start.Files == want, filesMatch, "attempt %d started from %v with %s, not %s", start.Attempt, start.Trail, start.Files, want)
	if c.require(c.State.Extends(start.Trail), noRollback, "attempt %d started from %v, and the final state is %v", start.Attempt, start.Trail, c.State) {
		stale := func(attempt int) bool { return attempt < start.Attempt }
		c.require(!slices.ContainsFunc(c.State[len(start.Trail):], stale),
			noStaleWrite, "attempt %d started from %v, and the final state is %v", start.Attempt, start.Trail, c.State)
	}
	if attempts := c.Status.Attempts; c.require(start.Attempt <= len(attempts), noRollback, "attempt %d ran, and the status has %d", start.Attempt, len(attempts)) {
		from := attempts[start.Attempt-1].ResumedFrom
		c.require(from == int64(len(start.Trail)), noRollback, "attempt %d started from %v, and the status says checkpoint %d", start.Attempt, start.Trail, from)
	}
	again := func(n worker.Note) bool { return n.Acked || n.Attempt != start.Attempt }
	starts := len(slices.DeleteFunc(slices.Clone(c.Testimony), again))
	c.require(starts == 1, noStaleWrite, "attempt %d ran %d times", start.Attempt, starts)
}

// remains checks the result and the files that a task has left.
func (c *checker) remains() {
	last := len(c.Status.Attempts)
	allowed := []string{c.State.Files().Sum()}
	switch c.Status.State {
	case schemas.StateSucceeded:
		var result worker.Result
		err := json.Unmarshal(c.Status.Result, &result)
		c.require(err == nil && result.Attempt == last && slices.Equal(result.Trail, c.State),
			noStaleWrite, "attempt %d succeeded with the state %v, and the result is %s", last, c.State, c.Status.Result)
		c.require(slices.ContainsFunc(c.Testimony, func(n worker.Note) bool { return n.Attempt == last }),
			rightEnd, "attempt %d succeeded, and was never heard from", last)
		allowed = []string{c.State.FinalFiles(last).Sum()}
	case schemas.StateCancelled: // at any point of a step, or of its finish
		allowed = append(allowed, append(slices.Clone(c.State), last).Files().Sum(), c.State.FinalFiles(last).Sum())
	}
	c.require(slices.Contains(allowed, c.Files), filesMatch, "it is %s with the state %v and %s, not %s", c.Status.State, c.State, c.Files, allowed[0])
}
