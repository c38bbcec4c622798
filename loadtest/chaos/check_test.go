package chaos

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// The steps of the valid history: two by its first process, and three by its second.
var steps = worker.StepLog{{Process: 1, Nonce: 1}, {Process: 1, Nonce: 2}, {Process: 2, Nonce: 3}, {Process: 2, Nonce: 4}, {Process: 2, Nonce: 5}}

// lostStep is the fourth step as attempt 2 took it, after its last snapshot.
var lostStep = worker.Step{Process: 2, Nonce: 40}

func reportOf(process int, steps worker.StepLog, start bool) worker.Report {
	return worker.Report{Process: process, Start: start, Acked: !start && len(steps) == 2, StepLog: steps, Files: steps.Files().Sum()}
}

// validHistory is that of a task which resumes from a checkpoint in attempt 2,
// continues from a snapshot after a crash in attempt 3, and moves to attempt 4.
func validHistory() *TaskHistory {
	const small, large = int64(taskMemory), int64(2 * taskMemory)
	progress := func(attempt, done int, step worker.Step) schemas.Event {
		return schemas.Event{Type: "progress", Attempt: attempt, Done: new(int64(done)), Message: step.String()}
	}
	events := []schemas.Event{
		{Type: "queued", Submission: 7},
		{Type: "started", Attempt: 1, Runner: "a", MemoryBytes: small}, {Type: "checkpoint", Attempt: 1}, {Type: "retrying", Attempt: 1, Outcome: "lost"},
		{Type: "started", Attempt: 2, Runner: "a", MemoryBytes: small}, progress(2, 3, steps[2]), {Type: "snapshot", Attempt: 2, Snapshot: 1},
		progress(2, 4, lostStep), {Type: "retrying", Attempt: 2, Outcome: "lost"},
		{Type: "started", Attempt: 3, Runner: "b", MemoryBytes: small, Snapshot: 1}, progress(3, 4, steps[3]), {Type: "grew", Attempt: 3, MemoryBytes: large},
		{Type: "snapshot", Attempt: 3, Snapshot: 2}, {Type: "retrying", Attempt: 3, Outcome: "suspended"},
		{Type: "started", Attempt: 4, Runner: "a", MemoryBytes: large, Snapshot: 2}, {Type: "succeeded", Attempt: 4},
	}
	for i := range events {
		events[i].Seq, events[i].Time = int64(i+1), time.Unix(int64(i), 0)
	}
	reports := []worker.Report{
		reportOf(1, nil, true), reportOf(1, steps[:1], false), reportOf(1, steps[:2], false),
		reportOf(2, steps[:2], true), reportOf(2, steps[:3], false), reportOf(2, append(steps[:3:3], lostStep), false),
		reportOf(2, steps[:4], false), reportOf(2, steps, false),
	}
	var output []schemas.Output
	for i, attempt := range []int{1, 1, 1, 2, 2, 2, 3, 4} {
		output = append(output, schemas.Output{Attempt: attempt, Data: []byte(reports[i].Line())})
	}
	output[6].Repeats = int64(len(output[5].Data))
	result, _ := json.Marshal(worker.Result{Process: 2, StepLog: steps}) // plain values
	return &TaskHistory{
		Scenario:   Scenario{ID: "task", Plan: worker.Plan{Steps: 5, CheckpointEvery: 2}, SnapshotEvery: schemas.Interval(2 * time.Second), Follow: true},
		Submission: 7, Reports: reports, Output: output, FollowedOutput: slices.Clone(output),
		Polls:  []Poll{{State: "running", Attempts: 1, Checkpoint: 1}, {State: "succeeded", Attempts: 4, Checkpoint: 2}},
		Stored: append(slices.Clone(events), events[2]), Received: slices.Clone(events[3:]), Followed: events,
		Status: schemas.Status{State: "succeeded", ExitCode: new(0), Result: result, Attempts: []schemas.Attempt{
			{Number: 1, Outcome: "lost"}, {Number: 2, Outcome: "lost", ResumedFrom: 1},
			{Number: 3, Outcome: "suspended", BeganWith: "snapshot", Snapshot: 1}, {Number: 4, Outcome: "succeeded", BeganWith: "snapshot", Snapshot: 2},
		}},
		State: steps[:4], FilesSteps: steps, Files: steps.FinalFiles(2).Sum(),
	}
}

func checkOne(task *TaskHistory) []Violation {
	return Check(&History{RunnerMemory: int64(2 * taskMemory), Tasks: []*TaskHistory{task}})
}

func TestTheCheckerFindsEachKindOfViolation(t *testing.T) {
	if found := checkOne(validHistory()); len(found) > 0 {
		t.Fatalf("a sound history has the violations %v", found)
	}
	for name, c := range map[string]struct {
		corrupt func(*TaskHistory)
		want    Rule
	}{
		"vanished":             {func(a *TaskHistory) { a.Status = schemas.Status{} }, noLoss},
		"never ended":          {func(a *TaskHistory) { a.Status.State = "retrying" }, noLoss},
		"no reply":             {func(a *TaskHistory) { a.Submission = 8 }, noLoss},
		"end changed":          {func(a *TaskHistory) { a.Polls = append(a.Polls, Poll{State: "failed", Attempts: 2, Checkpoint: 2}) }, oneEnd},
		"ended twice":          {func(a *TaskHistory) { a.Stored = append(a.Stored, schemas.Event{Seq: 17, Type: "succeeded"}) }, oneEnd},
		"failed for nothing":   {func(a *TaskHistory) { a.Status.State = "failed" }, rightEnd},
		"cancelled by none":    {func(a *TaskHistory) { a.Status.State = "cancelled" }, rightEnd},
		"state rolled back":    {func(a *TaskHistory) { a.State = steps[1:] }, noRollback},
		"status went back":     {func(a *TaskHistory) { a.Polls[0].Checkpoint = 3 }, noRollback},
		"restored old files":   {func(a *TaskHistory) { a.Reports[3].Files = worker.Files{}.Sum() }, filesMatch},
		"lost its report":      {func(a *TaskHistory) { a.Files = steps.Files().Sum() }, filesMatch},
		"stale checkpoint":     {func(a *TaskHistory) { a.Reports[2].StepLog = steps[:3] }, noStaleWrite},
		"stale progress":       {func(a *TaskHistory) { a.Stored[5].Message = steps[0].String() }, noStaleWrite},
		"stale result":         {func(a *TaskHistory) { a.Status.Result = []byte(`{"Process":1}`) }, noStaleWrite},
		"attempt ran twice":    {func(a *TaskHistory) { a.Reports = append(a.Reports, a.Reports[0]) }, noStaleWrite},
		"event missing":        {func(a *TaskHistory) { a.Stored = slices.Delete(a.Stored, 3, 4) }, wholeStreams},
		"event rewritten":      {func(a *TaskHistory) { a.Received[0].Outcome = "oom" }, wholeStreams},
		"follower skipped":     {func(a *TaskHistory) { a.Followed = a.Followed[1:] }, wholeStreams},
		"output missing":       {func(a *TaskHistory) { a.Output = slices.Delete(a.Output, 1, 2) }, wholeStreams},
		"follower lost output": {func(a *TaskHistory) { a.FollowedOutput = a.FollowedOutput[1:] }, wholeStreams},
		"older snapshot named": {func(a *TaskHistory) { a.Status.Attempts[3].Snapshot = 1 }, noStaleSnapshot},
		"older state restored": {func(a *TaskHistory) { a.Stored[5].Message = lostStep.String() }, noStaleSnapshot},
		"checkpoint was newer": {func(a *TaskHistory) { a.Stored[7].Type = "checkpoint" }, noStaleSnapshot},
		"snapshot damaged":     {func(a *TaskHistory) { a.Status.Attempts[1].Fallback = "snapshot 1 is damaged" }, noStaleSnapshot},
		"move lost a step":     {func(a *TaskHistory) { a.Stored[10].Message = lostStep.String() }, noRepeat},
		"move repeats output":  {func(a *TaskHistory) { a.Output[7].Repeats = 1 }, noRepeat},
		"move started over":    {func(a *TaskHistory) { a.Status.Attempts[3].BeganWith = "checkpoint" }, noRepeat},
		"repeat not told":      {func(a *TaskHistory) { a.Output[6].Repeats = 0 }, exactRepeats},
		"repeat a byte short":  {func(a *TaskHistory) { a.Output[6].Repeats-- }, exactRepeats},
		"repeat a byte long":   {func(a *TaskHistory) { a.Output[6].Repeats++ }, exactRepeats},
		"past its ceiling":     {func(a *TaskHistory) { a.Stored[11].MemoryBytes = int64(2 * taskMaxMemory) }, grantsFit},
		"past its runner":      {func(a *TaskHistory) { a.Stored[11].MemoryBytes, a.Stored[14].MemoryBytes = 96<<20, 96<<20 }, grantsFit},
	} {
		a := validHistory()
		c.corrupt(a)
		found := checkOne(a)
		if !slices.ContainsFunc(found, func(v Violation) bool { return v.Rule == c.want }) {
			t.Errorf("%s: found %v, want a violation of %q", name, found, c.want)
		}
	}
	want := []Violation{{Rule: noLeak, Detail: "a key"}, {Rule: noCrash, Detail: "a panic"}}
	if found := Check(&History{Leaks: []string{"a key"}, Incidents: []string{"a panic"}}); !slices.Equal(found, want) {
		t.Errorf("found %v, want %v", found, want)
	}
}
