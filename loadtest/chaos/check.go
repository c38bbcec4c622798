package chaos

import (
	"fmt"
	"slices"

	"github.com/rekindle-vm/rekindle/jobs/retry"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// Rule is a promise that a history can break.
type Rule string

// The rules.
const (
	noLoss       Rule = "no accepted task is lost"
	oneEnd       Rule = "one final state, which never changes"
	rightEnd     Rule = "a task ends as its work deserves"
	noRollback   Rule = "no acknowledged checkpoint is rolled back"
	filesMatch   Rule = "state and files match"
	noStaleWrite Rule = "no write by a stale attempt"
	wholeStreams Rule = "events and output arrive whole and in order"
	noLeak       Rule = "nothing is left behind"
	noCrash      Rule = "daemons end only when told to, and cleanly"
)

// Violation is one breach of a rule.
type Violation struct {
	Rule Rule
	// Task is empty for the fleet as a whole.
	Task, Detail string
}

func (v Violation) String() string {
	if v.Task == "" {
		return fmt.Sprintf("VIOLATED %q: %s", v.Rule, v.Detail)
	}
	return fmt.Sprintf("VIOLATED %q by %s: %s", v.Rule, v.Task, v.Detail)
}

// Check returns every violation in a history. No rule depends on a clock.
func Check(h *History) (found []Violation) {
	for _, a := range h.Tasks {
		c := &checker{Account: a}
		c.check()
		found = append(found, c.found...)
	}
	for _, leak := range h.Leaks {
		found = append(found, Violation{Rule: noLeak, Detail: leak})
	}
	for _, incident := range h.Incidents {
		found = append(found, Violation{Rule: noCrash, Detail: incident})
	}
	return found
}

// checker checks one task.
type checker struct {
	*Account
	found []Violation
}

// require records a violation unless ok, which it returns.
func (c *checker) require(ok bool, rule Rule, format string, args ...any) bool {
	if !ok {
		c.found = append(c.found, Violation{rule, c.ID, fmt.Sprintf(format, args...)})
	}
	return ok
}

func (c *checker) check() {
	c.require(c.Complaint == "", noLoss, "its user gave up: %s", c.Complaint)
	c.verdict()
	if c.Invalid {
		c.require(c.Status.State == "", rightEnd, "it is invalid, and yet %s", c.Status.State)
		return
	}
	c.polls()
	c.testimony()
	if c.require(c.Status.State.Final(), noLoss, "its state in the end is %q", c.Status.State) {
		c.events()
		c.ending()
		c.remains()
	}
}

// verdict checks that JetStream's acknowledgement was answered.
func (c *checker) verdict() {
	want := schemas.EventQueued
	if c.Invalid {
		want = schemas.EventRejected
	}
	answers := func(e schemas.Event) bool { return e.Type == want && e.Submission == c.Submission }
	c.require(c.Submission == 0 || slices.ContainsFunc(c.Stored, answers), noLoss, "submission %d has no %s event", c.Submission, want)
}

// polls were read one after another, so none may be older than the one before.
func (c *checker) polls() {
	for i := 1; i < len(c.Polls); i++ {
		before, now := c.Polls[i-1], c.Polls[i]
		c.require(!before.State.Final(), oneEnd, "its status went from %+v to %+v", before, now)
		c.require(now.Checkpoint >= before.Checkpoint && now.Attempts >= before.Attempts,
			noRollback, "its status went from %+v to %+v", before, now)
	}
}

// ending checks the final state against the task's plan.
func (c *checker) ending() {
	s := c.Status
	exited := func(code int) bool { return s.ExitCode != nil && *s.ExitCode == code }
	var deserved bool
	switch s.State {
	case schemas.StateSucceeded:
		deserved = exited(0) && c.Plan.Trouble != worker.Fails && len(c.State) == c.Plan.Steps
	case schemas.StateFailed:
		deserved = exited(worker.FailCode) && c.Plan.Trouble == worker.Fails || LostBudgetSpent(s.Attempts)
	case schemas.StateCancelled:
		deserved = c.CancelAfter > 0
	}
	c.require(deserved, rightEnd, "it is %s (%s) after %d steps of the plan %+v", s.State, s.Message, len(c.State), c.Plan)
	if s.State == schemas.StateSucceeded && c.Plan.Trouble == worker.Hoards {
		oom := func(a schemas.Attempt) bool { return a.Outcome == schemas.OutcomeOOM }
		c.require(slices.ContainsFunc(s.Attempts, oom), rightEnd, "it hoarded, and no attempt ran out of memory")
	}
}

// LostBudgetSpent reports whether the faults took so many attempts in a row,
// before any could advance, that the task was right to give up.
func LostBudgetSpent(attempts []schemas.Attempt) bool {
	lost := 0
	for _, a := range slices.Backward(attempts) {
		if a.Outcome == schemas.OutcomeLost || a.Outcome == schemas.OutcomeSetup {
			lost++
		}
		if a.ResumedFrom != attempts[len(attempts)-1].ResumedFrom {
			break
		}
	}
	return lost > retry.LostBudget
}
