package chaos

import (
	"encoding/json"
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
	noLoss          Rule = "no accepted task is lost"
	oneEnd          Rule = "one final state, which never changes"
	rightEnd        Rule = "a task ends as its plan says"
	noRollback      Rule = "no acknowledged checkpoint is rolled back"
	noStaleSnapshot Rule = "an attempt continues from the newest snapshot"
	noRepeat        Rule = "a drain or a move repeats and loses nothing"
	exactRepeats    Rule = "output says exactly what is repeated"
	grantsFit       Rule = "grants fit the task's ceiling and the runner's memory"
	filesMatch      Rule = "state and files match"
	noStaleWrite    Rule = "no write by a stale attempt"
	wholeStreams    Rule = "events and output arrive whole and in order"
	noEarlyStart    Rule = "no start before start_at, or before its needs have succeeded"
	keyLimit        Rule = "no key passes its limit"
	filesArrive     Rule = "a file from another task is that task's final one"
	oneChild        Rule = "one child a key"
	childrenEnd     Rule = "children end before a wait does, and with a cancelled parent"
	signalsInOrder  Rule = "each signal is taken once and in order"
	oneTaskADueTime Rule = "one task a due time, and one to catch up"
	oneWebhook      Rule = "one webhook-id for each end, signed and delivered"
	noLeak          Rule = "nothing is left behind"
	noCrash         Rule = "daemons end only when told to, and cleanly"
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

// Check returns every violation in a history.
func Check(h *History) (found []Violation) {
	tasks, byID := h.all(), map[string]*TaskHistory{}
	for _, task := range tasks {
		byID[task.ID] = task
	}
	for _, task := range tasks {
		c := &checker{TaskHistory: task}
		c.check(byID)
		found = append(found, c.found...)
	}
	for _, schedule := range h.Schedules {
		found = append(found, schedule.check(h.Faults)...)
	}
	found = slices.Concat(found, overcommitted(h), overLimit(tasks), sharedWebhookIDs(tasks))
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

func (c *checker) check(tasks map[string]*TaskHistory) {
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
		c.output()
		c.ending()
		c.finalOutput()
		c.order(tasks)
		c.family()
		c.webhook()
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
		expected = exited(0) && c.Plan.Behaviour != worker.Fails && len(c.FilesSteps) == c.Plan.Steps
	case schemas.StateFailed:
		expected = exited(worker.FailCode) && c.Plan.Behaviour == worker.Fails && len(c.FilesSteps) == c.Plan.At || LostBudgetSpent(s.Attempts) ||
			len(s.Attempts) == 0 // see order
	case schemas.StateCancelled:
		expected = c.CancelAfter > 0 || c.Parent != "" // see family
	}
	c.require(expected, rightEnd, "it is %s (%s) after %d steps of the plan %+v", s.State, s.Message, len(c.FilesSteps), c.Plan)
	if c.Plan.Behaviour == worker.Overflows && len(c.FilesSteps) > c.Plan.At {
		c.require(c.FilesSteps[c.Plan.At].Process > 1, rightEnd, "it held more than its ceiling, and lived")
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
	c.grants(events)
	c.restores(events)
	if c.Follow && c.UserError == "" {
		same := func(a, b schemas.Event) bool { return a.Seq == b.Seq }
		c.require(slices.EqualFunc(c.Followed, events, same), wholeStreams, "a follower got %d events of %d, or out of order", len(c.Followed), len(events))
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
			step, err := worker.ParseStep(e.Message)
			c.require(err == nil && step.Process == c.processOf(running), noStaleWrite, "event %d is the progress of step %s, with attempt %d running", e.Seq, e.Message, running)
		case schemas.EventCheckpoint, schemas.EventSnapshot, schemas.EventGrew, schemas.EventWarning, schemas.EventRetrying, schemas.EventWaiting:
			c.require(running != 0, noStaleWrite, "event %d is %s, with no attempt running", e.Seq, e.Type)
		}
		if endsAttempt(e) {
			running = 0
		}
		c.require(!e.Type.Final() || i == len(events)-1, oneEnd, "event %d of %d is %s", e.Seq, len(events), e.Type)
	}
	last := events[len(events)-1]
	c.require(string(last.Type) == string(c.Status.State) && attempts == len(c.Status.Attempts), oneEnd,
		"its events end with %s after %d attempts, and it is %s after %d", last.Type, attempts, c.Status.State, len(c.Status.Attempts))
}

func endsAttempt(e schemas.Event) bool {
	return e.Type == schemas.EventRetrying || e.Type == schemas.EventWaiting || e.Type.Final()
}

// processOf returns the attempt that started the process which an attempt ran.
func (c *checker) processOf(attempt int) (process int) {
	for _, a := range c.Status.Attempts {
		if a.Number <= attempt && a.BeganWith != schemas.FromSnapshot {
			process = a.Number
		}
	}
	return process
}

// reports compares what the processes reported with each other, and with the final state.
//
// A process's checkpoint can be committed only before the next process's attempt is claimed.
// So every later process starts from it or from one that continues it, and the
// steps after a process's start are never an earlier process's.
func (c *checker) reports() {
	for _, report := range c.Reports {
		want := report.StepLog.Files().Sum()
		c.require(report.Files == want, filesMatch, "process %d had the steps %v with %s, not %s", report.Process, report.StepLog, report.Files, want)
		if report.Acked {
			c.acknowledged(report)
		} else if report.Start {
			c.started(report)
		}
	}
	byProcess := func(a, b worker.Step) int { return a.Process - b.Process }
	c.require(slices.IsSortedFunc(c.State, byProcess), noStaleWrite, "a process wrote after its successor: the state is %v", c.State)
}

// acknowledged also catches the restore of a snapshot that is older than the checkpoint, since its steps are then taken anew.
func (c *checker) acknowledged(acked worker.Report) {
	c.require(c.State.Extends(acked.StepLog), noRollback, "process %d committed %v, and the final state is %v", acked.Process, acked.StepLog, c.State)
	for _, other := range c.Reports {
		if other.Start && other.Process > acked.Process {
			// Which came first cannot be told from here, and either breaks a promise.
			c.require(other.StepLog.Extends(acked.StepLog), noStaleWrite, "process %d committed %v, and process %d started from %v: one is stale or the other rolled back",
				acked.Process, acked.StepLog, other.Process, other.StepLog)
		}
	}
}

func (c *checker) started(start worker.Report) {
	if c.require(c.State.Extends(start.StepLog), noRollback, "process %d started from %v, and the final state is %v", start.Process, start.StepLog, c.State) {
		stale := func(step worker.Step) bool { return step.Process < start.Process }
		c.require(!slices.ContainsFunc(c.State[len(start.StepLog):], stale),
			noStaleWrite, "process %d started from %v, and the final state is %v", start.Process, start.StepLog, c.State)
	}
	if attempts := c.Status.Attempts; c.require(start.Process <= len(attempts), noRollback, "attempt %d ran, and the status has %d", start.Process, len(attempts)) {
		from := int(attempts[start.Process-1].ResumedFrom)
		c.require(from*c.Plan.CheckpointEvery == len(start.StepLog), noRollback, "process %d started from %v, and the status says checkpoint %d", start.Process, start.StepLog, from)
	}
	// A snapshot may be from before the report, so each restore may repeat it.
	starts := count(c.Reports, func(r worker.Report) bool { return r.Start && r.Process == start.Process })
	attempts := count(c.Status.Attempts, func(a schemas.Attempt) bool { return c.processOf(a.Number) == start.Process })
	c.require(starts <= attempts, noStaleWrite, "process %d started %d times in %d attempts", start.Process, starts, attempts)
}

func count[T any](all []T, match func(T) bool) (n int) {
	for _, each := range all {
		if match(each) {
			n++
		}
	}
	return n
}

// finalOutput checks the result and the files that a task has left.
func (c *checker) finalOutput() {
	steps, last := c.FilesSteps, c.processOf(len(c.Status.Attempts))
	allowed := []string{steps.Files().Sum()}
	switch c.Status.State {
	case schemas.StateSucceeded:
		var result worker.Result
		err := json.Unmarshal(c.Status.Result, &result)
		c.require(err == nil && result.Process == last && slices.Equal(result.StepLog, steps),
			noStaleWrite, "process %d succeeded with the steps %v, and the result is %s", last, steps, c.Status.Result)
		c.require(slices.ContainsFunc(c.Reports, func(n worker.Report) bool { return n.Process == last }),
			rightEnd, "process %d succeeded, and never reported", last)
		allowed = []string{steps.FinalFiles(last).Sum()}
	case schemas.StateCancelled: // at any point of a step, or of its finish
		allowed = append(allowed, steps.FinalFiles(last).Sum())
	}
	c.require(slices.Contains(allowed, c.Files), filesMatch, "it is %s with the steps %v and %s, not %s", c.Status.State, steps, c.Files, allowed[0])

	saved := len(steps)
	if c.Status.State == schemas.StateCancelled && len(c.State) < saved {
		saved-- // the last step's checkpoint may have been cut off
	}
	c.require(steps.Extends(c.State) && len(c.State) >= c.Plan.Checkpoints(saved)*c.Plan.CheckpointEvery,
		filesMatch, "its files are those of %v, and its state is %v", steps, c.State)
}
