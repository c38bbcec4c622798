package chaos

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

// History is all that was seen of a run.
type History struct {
	Seed   uint64
	Driver string
	// RunnerMemory is what each runner may grant in all.
	RunnerMemory int64
	Began, Ended time.Time
	Faults       []fleet.Injection
	// Tasks are those that users submitted.
	Tasks     []*TaskHistory
	Schedules []*ScheduleHistory
	// Leaks is what the stores or the host still held when they should not have.
	Leaks []string
	// Incidents is what the fleet's processes did that they never should.
	Incidents []string
}

// all returns every task, with the children and those of the schedules.
func (h *History) all() []*TaskHistory {
	tasks := slices.Clone(h.Tasks)
	for _, task := range h.Tasks {
		tasks = append(tasks, task.Children...)
	}
	for _, schedule := range h.Schedules {
		tasks = append(tasks, schedule.Tasks...)
	}
	return tasks
}

// TaskHistory is everything that was observed of one task.
type TaskHistory struct {
	Scenario

	// What its user saw. Submission is JetStream's acknowledgement.
	Submission uint64 `json:",omitempty"`
	// Polls are the statuses that differed from the one before. The last was read after all faults.
	Polls []Poll
	// Followed and FollowedOutput came from streams that were read through the faults.
	Followed       []schemas.Event  `json:",omitempty"`
	FollowedOutput []schemas.Output `json:",omitempty"`
	// UserError is the error at which the user gave up.
	UserError string `json:",omitempty"`

	// Reports come from the task itself.
	Reports []worker.Report
	// Received is what a plain subscriber got, which misses some. Stored is the stream's replay.
	Received, Stored []schemas.Event
	WebhookTries     []WebhookTry `json:",omitempty"`
	// Children were listed once it had ended.
	Children []*TaskHistory `json:",omitempty"`

	// What the API gave after all faults. Files is a [worker.Files.Sum], or an error.
	Status schemas.Status
	State  worker.StepLog
	Files  string
	// FilesSteps is what those files say that they go with.
	FilesSteps worker.StepLog
	Output     []schemas.Output
}

// Poll is one reading of a task's status. The zero Poll is "not found".
type Poll struct {
	State      schemas.State
	Attempts   int
	Checkpoint int64
	EndedAt    time.Time `json:",omitzero"`
}

func (h *TaskHistory) observe(status schemas.Status) {
	poll := Poll{State: status.State, Attempts: len(status.Attempts), EndedAt: status.EndedAt.UTC()}
	if status.Checkpoint != nil {
		poll.Checkpoint = status.Checkpoint.Seq
	}
	if len(h.Polls) == 0 || h.Polls[len(h.Polls)-1] != poll {
		h.Polls = append(h.Polls, poll)
	}
}

func (h *History) save(path string) error {
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

// Summary counts what happened, to show that the faults had an effect.
func (h *History) Summary() string {
	faults, states, outcomes, seen := tally{}, tally{}, tally{}, tally{}
	for _, fault := range h.Faults {
		faults[fault.Kind]++
	}
	for _, task := range h.all() {
		if task.Invalid {
			states["rejected"]++
			continue
		}
		states[string(task.Status.State)]++
		for _, attempt := range task.Status.Attempts {
			if outcomes[string(attempt.Outcome)]++; attempt.Fallback != "" {
				_, why, _ := strings.Cut(strings.TrimPrefix(attempt.Fallback, "snapshot "), " ")
				seen[fmt.Sprintf("snapshots that %q", why)]++
			}
		}
		for _, piece := range task.Output {
			if piece.Repeats > 0 {
				seen["restores that repeat output"]++
			}
		}
		for _, report := range task.Reports {
			if report.Acked {
				seen["acknowledged checkpoints"]++
			} else if report.Start && len(report.StepLog) > 0 {
				seen["starts from a checkpoint"]++
			}
		}
		seen["stored events"] += len(task.Stored)
	}
	return fmt.Sprintf("seed %d on driver %s took %s\n%d faults: %s\n%d tasks: %s\nattempts: %s\nobserved: %s\n%s",
		h.Seed, h.Driver, h.Ended.Sub(h.Began).Round(time.Second), len(h.Faults), faults, len(h.all()), states, outcomes, seen, h.workflowSummary()+h.activitySummary())
}

// span is when something went on, as far as events tell.
type span struct{ from, to time.Time }

func (s span) meets(fault fleet.Injection) bool {
	return !fault.Began.After(s.to) && !fault.Healed.Before(s.from)
}

func (h *History) activitySummary() (summary string) {
	spans := map[activity][]span{}
	for _, task := range h.all() {
		task.addSpans(spans)
	}
	for _, a := range activities {
		during, aimed := 0, 0
		for _, fault := range h.Faults {
			if fault.AimedAt == string(a) {
				aimed++
			}
			if fault.AimedAt == string(a) || slices.ContainsFunc(spans[a], func(s span) bool { return s.meets(fault) }) {
				during++
			}
		}
		summary += fmt.Sprintf("%ss: %d; faults during one: %d, of which aimed at its runner: %d\n", a, len(spans[a]), during, aimed)
	}
	return summary
}

// addSpans counts a snapshot, a grant and a suspension at their commit, and a restore and a move until the task's next event.
func (h *TaskHistory) addSpans(spans map[activity][]span) {
	events, _ := (&checker{TaskHistory: h}).storedEvents()
	for i, e := range events {
		instant, untilNext := span{e.Time, e.Time}, span{e.Time, events[min(i+1, len(events)-1)].Time}
		switch {
		case e.Type == schemas.EventSnapshot:
			spans[snapshotting] = append(spans[snapshotting], instant)
		case e.Type == schemas.EventGrew:
			spans[growing] = append(spans[growing], instant)
		case e.Type == schemas.EventStarted && e.Snapshot > 0:
			spans[restoring] = append(spans[restoring], untilNext)
		case e.Type == schemas.EventWaiting:
			spans[suspending] = append(spans[suspending], instant)
		case e.Outcome == schemas.OutcomeSuspended:
			spans[moving] = append(spans[moving], untilNext)
		}
	}
}

type tally map[string]int

func (t tally) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprintf("%d %s", t[name], name))
	}
	return strings.Join(parts, ", ")
}
