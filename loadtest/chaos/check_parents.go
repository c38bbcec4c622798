package chaos

import (
	"slices"
	"strconv"
	"strings"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// family checks a parent's children, and the answers in every history that it reported, rolled back or not.
func (c *checker) family() {
	byKey := map[string]*TaskHistory{}
	for _, child := range c.Children {
		c.require(byKey[child.Plan.Key] == nil, oneChild, "%s is a second child with the key %s", child.ID, child.Plan.Key)
		byKey[child.Plan.Key] = child
		c.require(child.Status.Spec.Owner == c.Owner, oneChild, "its child %s belongs to %q", child.ID, child.Status.Spec.Owner)
		c.require(child.Status.State.Final(), childrenEnd, "it is %s, and its child %s is %s", c.Status.State, child.ID, child.Status.State)
		c.require(child.Status.State != schemas.StateCancelled || c.CancelAfter > 0, rightEnd, "nobody cancelled it, and its child %s is cancelled", child.ID)
	}
	// Each step is the last of a report, unless its process ended just then.
	for _, report := range c.Reports {
		c.lastAnswer(report.StepLog, byKey)
	}
	for n := range c.FilesSteps {
		c.lastAnswer(c.FilesSteps[:n+1], byKey)
	}
}

func (c *checker) lastAnswer(steps worker.StepLog, children map[string]*TaskHistory) {
	if len(steps) == 0 || len(steps) > len(c.Plan.Calls) {
		return
	}
	n := len(steps) - 1
	call, answer := c.Plan.Calls[n], steps[n].Answer
	child := children[call.Name]
	if strings.HasPrefix(answer, worker.Refused) && c.Status.State == schemas.StateCancelled && call.Verb != proto.Receive {
		return // a parent that is being cancelled may spawn no child, and so has none to ask about
	}
	switch call.Verb {
	case proto.Spawn:
		c.require(child != nil && answer == child.ID, oneChild, "spawning %s returned %q, which is not its child of that key", call.Name, answer)
	case proto.Wait:
		var states []string
		for _, earlier := range c.Plan.Calls[:n] {
			if child := children[earlier.Name]; earlier.Verb == proto.Spawn && child != nil {
				states = append(states, string(child.Status.State))
			}
		}
		c.require(answer == strings.Join(states, " "), childrenEnd, "its wait returned %q, and its children ended as %q", answer, states)
	case proto.Fetch:
		c.require(child != nil && (answer == child.stepsFile() || child.FilesSteps == nil), filesArrive, "fetching from %s gave %q", call.Name, answer)
	case proto.Receive:
		want := c.nextSignal(c.Plan.Calls[:n], call.Name)
		c.require(answer == want, signalsInOrder, "step %d received %q over %s, not %q", n+1, answer, call.Name, want)
	case proto.Sleep:
		c.require(answer == "", rightEnd, "its sleep was %s", answer)
	}
}

// nextSignal is what a receive must get after some calls.
func (c *checker) nextSignal(before []worker.Call, name string) string {
	taken := count(before, func(call worker.Call) bool { return call.Verb == proto.Receive && call.Name == name })
	var sent []string
	for i, signal := range c.Signals {
		if signal.Name == name {
			sent = append(sent, strconv.Itoa(i))
		}
	}
	return slices.Concat(sent[min(taken, len(sent)):], []string{worker.TimedOut})[0]
}

// stepsFile is the content of the file that other tasks take from this one.
func (h *TaskHistory) stepsFile() string { return string(h.FilesSteps.Files()[worker.StepsFile]) }
