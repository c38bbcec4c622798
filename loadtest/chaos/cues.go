package chaos

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// activity is something brief that a runner does, which a fault at a random time would seldom meet.
type activity string

const (
	snapshotting activity = "snapshot"
	restoring    activity = "restore"
	growing      activity = "grant"
	moving       activity = "move"
	suspending   activity = "suspension"
)

var activities = []activity{snapshotting, restoring, growing, moving, suspending}

// cues tells when a runner begins an activity, as near as events and reports show that.
type cues struct {
	// begun drops a cue unless someone is waiting for it.
	begun chan cue

	mu    sync.Mutex
	tasks map[string]*cuedTask
}

type cue struct {
	activity activity
	runner   string
}

type cuedTask struct {
	Scenario
	// runner is empty between attempts.
	runner string
}

func newCues() *cues { return &cues{begun: make(chan cue), tasks: map[string]*cuedTask{}} }

func (c *cues) add(scenario Scenario) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tasks[scenario.ID] = &cuedTask{Scenario: scenario}
}

// aim returns a [fleet.Nemesis.Aim] that waits for the activity which it has struck least.
// After half the timeout it takes any.
func (c *cues) aim(timeout time.Duration) func(context.Context) (runner, doing string) {
	struck := map[activity]int{}
	return func(ctx context.Context) (string, string) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		least := slices.MinFunc(activities, func(a, b activity) int { return struck[a] - struck[b] })
		for began := time.Now(); ; {
			select {
			case cue := <-c.begun:
				if struck[cue.activity] == struck[least] || time.Since(began) > timeout/2 {
					struck[cue.activity]++
					return cue.runner, string(cue.activity)
				}
			case <-ctx.Done():
				return "", ""
			}
		}
	}
}

// with calls f for a task that is known.
func (c *cues) with(id string, f func(*cuedTask)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if task := c.tasks[id]; task != nil {
		f(task)
	}
}

func (c *cues) begin(a activity, task *cuedTask) {
	if task.runner != "" {
		select {
		case c.begun <- cue{a, task.runner}:
		default:
		}
	}
}

func (c *cues) onEvent(e schemas.Event) {
	c.with(e.Task, func(task *cuedTask) {
		switch {
		case e.Type == schemas.EventStarted:
			if task.runner = e.Runner; e.Snapshot > 0 {
				c.begin(restoring, task)
			}
		case e.Type == schemas.EventSnapshot && task.SnapshotEvery > 0: // the timer has begun again
			time.AfterFunc(time.Duration(task.SnapshotEvery), func() {
				c.with(e.Task, func(task *cuedTask) { c.begin(snapshotting, task) })
			})
		case e.Type == schemas.EventWaiting:
			c.begin(suspending, task)
			task.runner = ""
		case e.Type == schemas.EventRetrying, e.Type.Final():
			if e.Outcome == schemas.OutcomeSuspended { // its message has yet to be handed back
				c.begin(moving, task)
			}
			task.runner = ""
		}
	})
}

// onReport sees a worker's last step before it asks for memory. If its runner is full, that is the start of a move too.
func (c *cues) onReport(r worker.Report) {
	c.with(r.Task, func(task *cuedTask) {
		if task.Plan.Needs > 0 && len(r.StepLog) == task.Plan.At {
			c.begin(growing, task)
		}
	})
}
