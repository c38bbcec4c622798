package chaos

import (
	"slices"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// validHistory is the history of a task that took one step in each of two attempts.
func validHistory() *TaskHistory {
	one, two := worker.StepLog{1}, worker.StepLog{1, 2}
	events := []schemas.Event{
		{Type: "queued", Submission: 7},
		{Type: "started", Attempt: 1}, {Type: "checkpoint", Attempt: 1}, {Type: "retrying", Attempt: 1},
		{Type: "started", Attempt: 2}, {Type: "progress", Attempt: 2, Message: worker.ProgressMessage(2)}, {Type: "succeeded", Attempt: 2},
	}
	for i := range events {
		events[i].Seq = int64(i + 1)
	}
	return &TaskHistory{
		Scenario: Scenario{ID: "task", Plan: worker.Plan{Steps: 2}, Follow: true}, Submission: 7,
		Polls: []Poll{{State: "running", Attempts: 1, Checkpoint: 1}, {State: "succeeded", Attempts: 2, Checkpoint: 2}},
		Reports: []worker.Report{
			{Attempt: 1, Files: worker.Files{}.Sum()}, {Attempt: 1, Acked: true, StepLog: one},
			{Attempt: 2, StepLog: one, Files: one.Files().Sum()}, {Attempt: 2, Acked: true, StepLog: two},
		},
		Stored: append(slices.Clone(events), events[2]), Received: slices.Clone(events[3:]), Followed: events,
		Output: map[int]string{2: worker.Line(2)},
		Status: schemas.Status{
			State: "succeeded", ExitCode: new(0), Result: []byte(`{"Attempt":2,"StepLog":[1,2]}`),
			Attempts: []schemas.Attempt{{Number: 1, Outcome: "lost"}, {Number: 2, Outcome: "succeeded", ResumedFrom: 1}},
		},
		State: two, Files: two.FinalFiles(2).Sum(),
	}
}

func TestTheCheckerFindsEachKindOfViolation(t *testing.T) {
	if found := Check(&History{Tasks: []*TaskHistory{validHistory()}}); len(found) > 0 {
		t.Fatalf("a sound history has the violations %v", found)
	}
	for name, c := range map[string]struct {
		corrupt func(*TaskHistory)
		want    Rule
	}{
		"vanished":           {func(a *TaskHistory) { a.Status = schemas.Status{} }, noLoss},
		"never ended":        {func(a *TaskHistory) { a.Status.State = "retrying" }, noLoss},
		"no reply":           {func(a *TaskHistory) { a.Submission = 8 }, noLoss},
		"end changed":        {func(a *TaskHistory) { a.Polls = append(a.Polls, Poll{State: "failed", Attempts: 2, Checkpoint: 2}) }, oneEnd},
		"ended twice":        {func(a *TaskHistory) { a.Stored = append(a.Stored, schemas.Event{Seq: 8, Type: "succeeded"}) }, oneEnd},
		"failed for nothing": {func(a *TaskHistory) { a.Status.State = "failed" }, rightEnd},
		"cancelled by none":  {func(a *TaskHistory) { a.Status.State = "cancelled" }, rightEnd},
		"state rolled back":  {func(a *TaskHistory) { a.State = worker.StepLog{2, 2} }, noRollback},
		"status went back":   {func(a *TaskHistory) { a.Polls[0].Checkpoint = 3 }, noRollback},
		"restored old files": {func(a *TaskHistory) { a.Reports[2].Files = worker.Files{}.Sum() }, filesMatch},
		"lost its report":    {func(a *TaskHistory) { a.Files = a.State.Files().Sum() }, filesMatch},
		"stale checkpoint":   {func(a *TaskHistory) { a.Reports[1].StepLog = worker.StepLog{1, 1} }, noStaleWrite},
		"stale progress":     {func(a *TaskHistory) { a.Stored[5].Message = worker.ProgressMessage(1) }, noStaleWrite},
		"stale result":       {func(a *TaskHistory) { a.Status.Result = []byte(`{"Attempt":1,"StepLog":[1,2]}`) }, noStaleWrite},
		"attempt ran twice":  {func(a *TaskHistory) { a.Reports = append(a.Reports, a.Reports[2]) }, noStaleWrite},
		"event missing":      {func(a *TaskHistory) { a.Stored = slices.Delete(a.Stored, 3, 4) }, wholeStreams},
		"event rewritten":    {func(a *TaskHistory) { a.Received[0].Outcome = "oom" }, wholeStreams},
		"follower skipped":   {func(a *TaskHistory) { a.Followed = a.Followed[1:] }, wholeStreams},
		"output missing":     {func(a *TaskHistory) { a.Output = nil }, wholeStreams},
	} {
		a := validHistory()
		c.corrupt(a)
		found := Check(&History{Tasks: []*TaskHistory{a}})
		if !slices.ContainsFunc(found, func(v Violation) bool { return v.Rule == c.want }) {
			t.Errorf("%s: found %v, want a violation of %q", name, found, c.want)
		}
	}
	want := []Violation{{Rule: noLeak, Detail: "a key"}, {Rule: noCrash, Detail: "a panic"}}
	if found := Check(&History{Leaks: []string{"a key"}, Incidents: []string{"a panic"}}); !slices.Equal(found, want) {
		t.Errorf("found %v, want %v", found, want)
	}
}
