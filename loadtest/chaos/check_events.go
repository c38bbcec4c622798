package chaos

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

func (c *checker) events() {
	story, ok := c.story()
	if !ok {
		return
	}
	for _, e := range slices.Concat(c.Stored, c.Heard, c.Followed) {
		known := e.Seq >= 1 && e.Seq <= int64(len(story))
		c.require(known && identity(e) == identity(story[e.Seq-1]), wholeStreams, "the event %s is not the one stored under its seq", identity(e))
	}
	c.plot(story)
	if c.Follow && c.Complaint == "" {
		same := func(a, b schemas.Event) bool { return a.Seq == b.Seq }
		c.require(slices.EqualFunc(c.Followed, story, same), wholeStreams, "a follower got %d events of %d, or out of order", len(c.Followed), len(story))
		c.output()
	}
}

// story returns the stored events without their repeats.
func (c *checker) story() (story []schemas.Event, ok bool) {
	for _, e := range c.Stored {
		next := int64(len(story)) + 1
		if !c.require(e.Seq <= next, wholeStreams, "event %d is stored before event %d", e.Seq, next) {
			return nil, false
		}
		if e.Seq == next {
			story = append(story, e)
		}
	}
	return story, c.require(len(story) > 0, wholeStreams, "it has no events")
}

// identity is all of an event that a repeat keeps.
func identity(e schemas.Event) string {
	e.Submission = 0
	text, _ := json.Marshal(e) // it was decoded from JSON
	return string(text)
}

// plot checks that attempts follow one another, that each event is the running
// attempt's, and that the end comes once and last.
func (c *checker) plot(story []schemas.Event) {
	running, attempts := 0, 0
	for i, e := range story {
		switch e.Type {
		case schemas.EventStarted:
			c.require(running == 0 && e.Attempt == attempts+1, noStaleWrite, "attempt %d started after attempt %d, with attempt %d running", e.Attempt, attempts, running)
			running, attempts = e.Attempt, e.Attempt
		case schemas.EventProgress:
			c.require(e.Message == worker.Signature(running), noStaleWrite, "event %d is the progress of %s, with attempt %d running", e.Seq, e.Message, running)
		case schemas.EventCheckpoint, schemas.EventWarning, schemas.EventRetrying:
			c.require(running != 0, noStaleWrite, "event %d is %s, with no attempt running", e.Seq, e.Type)
		}
		if e.Type == schemas.EventRetrying || e.Type.Final() {
			running = 0
		}
		c.require(!e.Type.Final() || i == len(story)-1, oneEnd, "event %d of %d is %s", e.Seq, len(story), e.Type)
	}
	last := story[len(story)-1]
	c.require(string(last.Type) == string(c.Status.State) && attempts == len(c.Status.Attempts), oneEnd,
		"its events end with %s after %d attempts, and it is %s after %d", last.Type, attempts, c.Status.State, len(c.Status.Attempts))
}

// output checks that an attempt that succeeded was heard in full.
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
