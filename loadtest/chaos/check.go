package chaos

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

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
	rightEnd     Rule = "a task ends as its plan says"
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
	for _, task := range h.Tasks {
		c := &checker{TaskHistory: task}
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
	*TaskHistory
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
	c.require(c.UserError == "", noLoss, "its user gave up: %s", c.UserError)
	c.admission()
	if c.Invalid {
		c.require(c.Status.State == "", rightEnd, "it is invalid, and yet %s", c.Status.State)
		return
	}
	c.polls()
	c.reports()
	if c.require(c.Status.State.Final(), noLoss, "its state in the end is %q", c.Status.State) {
		c.events()
		c.ending()
		c.finalOutput()
	}
}

// admission checks that JetStream's acknowledgement was answered.
func (c *checker) admission() {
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
	var expected bool
	switch s.State {
	case schemas.StateSucceeded:
		expected = exited(0) && c.Plan.Behaviour != worker.Fails && len(c.State) == c.Plan.Steps
	case schemas.StateFailed:
		expected = exited(worker.FailCode) && c.Plan.Behaviour == worker.Fails || LostBudgetSpent(s.Attempts)
	case schemas.StateCancelled:
		expected = c.CancelAfter > 0
	}
	c.require(expected, rightEnd, "it is %s (%s) after %d steps of the plan %+v", s.State, s.Message, len(c.State), c.Plan)
	if s.State == schemas.StateSucceeded && c.Plan.Behaviour == worker.Allocates {
		oom := func(a schemas.Attempt) bool { return a.Outcome == schemas.OutcomeOOM }
		c.require(slices.ContainsFunc(s.Attempts, oom), rightEnd, "it allocated too much, and no attempt ran out of memory")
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

func (c *checker) events() {
	events, ok := c.storedEvents()
	if !ok {
		return
	}
	for _, e := range slices.Concat(c.Stored, c.Received, c.Followed) {
		known := e.Seq >= 1 && e.Seq <= int64(len(events))
		c.require(known && identity(e) == identity(events[e.Seq-1]), wholeStreams, "the event %s is not the one stored under its seq", identity(e))
	}
	c.eventOrder(events)
	if c.Follow && c.UserError == "" {
		same := func(a, b schemas.Event) bool { return a.Seq == b.Seq }
		c.require(slices.EqualFunc(c.Followed, events, same), wholeStreams, "a follower got %d events of %d, or out of order", len(c.Followed), len(events))
		c.output()
	}
}

// storedEvents returns the stored events without their repeats.
func (c *checker) storedEvents() (events []schemas.Event, ok bool) {
	for _, e := range c.Stored {
		next := int64(len(events)) + 1
		if !c.require(e.Seq <= next, wholeStreams, "event %d is stored before event %d", e.Seq, next) {
			return nil, false
		}
		if e.Seq == next {
			events = append(events, e)
		}
	}
	return events, c.require(len(events) > 0, wholeStreams, "it has no events")
}

// identity is all of an event that a repeat keeps.
func identity(e schemas.Event) string {
	e.Submission = 0
	text, _ := json.Marshal(e) // it was decoded from JSON
	return string(text)
}

// eventOrder checks that attempts follow one another, that each event is the running
// attempt's, and that the end comes once and last.
func (c *checker) eventOrder(events []schemas.Event) {
	running, attempts := 0, 0
	for i, e := range events {
		switch e.Type {
		case schemas.EventStarted:
			c.require(running == 0 && e.Attempt == attempts+1, noStaleWrite, "attempt %d started after attempt %d, with attempt %d running", e.Attempt, attempts, running)
			running, attempts = e.Attempt, e.Attempt
		case schemas.EventProgress:
			c.require(e.Message == worker.ProgressMessage(running), noStaleWrite, "event %d is the progress of %s, with attempt %d running", e.Seq, e.Message, running)
		case schemas.EventCheckpoint, schemas.EventWarning, schemas.EventRetrying:
			c.require(running != 0, noStaleWrite, "event %d is %s, with no attempt running", e.Seq, e.Type)
		}
		if e.Type == schemas.EventRetrying || e.Type.Final() {
			running = 0
		}
		c.require(!e.Type.Final() || i == len(events)-1, oneEnd, "event %d of %d is %s", e.Seq, len(events), e.Type)
	}
	last := events[len(events)-1]
	c.require(string(last.Type) == string(c.Status.State) && attempts == len(c.Status.Attempts), oneEnd,
		"its events end with %s after %d attempts, and it is %s after %d", last.Type, attempts, c.Status.State, len(c.Status.Attempts))
}

// output checks that an attempt that succeeded had all of its output delivered.
func (c *checker) output() {
	if c.Status.State != schemas.StateSucceeded || len(c.Status.Attempts) == 0 {
		return
	}
	last := c.Status.Attempts[len(c.Status.Attempts)-1]
	var want strings.Builder
	for step := int(last.ResumedFrom) + 1; step <= c.Plan.Steps; step++ {
		want.WriteString(worker.Line(step))
	}
	c.require(c.Output[last.Number] == want.String(), wholeStreams, "attempt %d printed %q, and a follower got %q", last.Number, &want, c.Output[last.Number])
}

// reports compares what the attempts reported with each other, and with the final state.
//
// An attempt's checkpoint can be committed only before the next attempt's claim.
// So every later attempt starts from it or from one that continues it, and the
// steps after an attempt's start are never an earlier attempt's.
func (c *checker) reports() {
	for _, report := range c.Reports {
		if report.Acked {
			c.acknowledged(report)
		} else {
			c.started(report)
		}
	}
	c.require(slices.IsSorted(c.State), noStaleWrite, "an attempt wrote after its successor: the state is %v", c.State)
}

func (c *checker) acknowledged(acked worker.Report) {
	c.require(c.State.Extends(acked.StepLog), noRollback, "attempt %d committed %v, and the final state is %v", acked.Attempt, acked.StepLog, c.State)
	for _, start := range c.Reports {
		if start.Acked || start.Attempt <= acked.Attempt || start.StepLog.Extends(acked.StepLog) {
			continue
		}
		// Which came first cannot be told from here, and either breaks a promise.
		c.require(false, noStaleWrite, "attempt %d committed %v, and attempt %d started from %v: one is stale or the other rolled back",
			acked.Attempt, acked.StepLog, start.Attempt, start.StepLog)
	}
}

func (c *checker) started(start worker.Report) {
	want := start.StepLog.Files().Sum()
	c.require(start.Files == want, filesMatch, "attempt %d started from %v with %s, not %s", start.Attempt, start.StepLog, start.Files, want)
	if c.require(c.State.Extends(start.StepLog), noRollback, "attempt %d started from %v, and the final state is %v", start.Attempt, start.StepLog, c.State) {
		stale := func(attempt int) bool { return attempt < start.Attempt }
		c.require(!slices.ContainsFunc(c.State[len(start.StepLog):], stale),
			noStaleWrite, "attempt %d started from %v, and the final state is %v", start.Attempt, start.StepLog, c.State)
	}
	if attempts := c.Status.Attempts; c.require(start.Attempt <= len(attempts), noRollback, "attempt %d ran, and the status has %d", start.Attempt, len(attempts)) {
		from := attempts[start.Attempt-1].ResumedFrom
		c.require(from == int64(len(start.StepLog)), noRollback, "attempt %d started from %v, and the status says checkpoint %d", start.Attempt, start.StepLog, from)
	}
	again := func(n worker.Report) bool { return n.Acked || n.Attempt != start.Attempt }
	starts := len(slices.DeleteFunc(slices.Clone(c.Reports), again))
	c.require(starts == 1, noStaleWrite, "attempt %d ran %d times", start.Attempt, starts)
}

// finalOutput checks the result and the files that a task has left.
func (c *checker) finalOutput() {
	last := len(c.Status.Attempts)
	allowed := []string{c.State.Files().Sum()}
	switch c.Status.State {
	case schemas.StateSucceeded:
		var result worker.Result
		err := json.Unmarshal(c.Status.Result, &result)
		c.require(err == nil && result.Attempt == last && slices.Equal(result.StepLog, c.State),
			noStaleWrite, "attempt %d succeeded with the state %v, and the result is %s", last, c.State, c.Status.Result)
		c.require(slices.ContainsFunc(c.Reports, func(n worker.Report) bool { return n.Attempt == last }),
			rightEnd, "attempt %d succeeded, and never reported", last)
		allowed = []string{c.State.FinalFiles(last).Sum()}
	case schemas.StateCancelled: // at any point of a step, or of its finish
		allowed = append(allowed, append(slices.Clone(c.State), last).Files().Sum(), c.State.FinalFiles(last).Sum())
	}
	c.require(slices.Contains(allowed, c.Files), filesMatch, "it is %s with the state %v and %s, not %s", c.Status.State, c.State, c.Files, allowed[0])
}
