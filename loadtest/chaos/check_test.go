package chaos

import (
	"slices"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// sound is the account of a task that took one step in each of two attempts.
func sound() *Account {
	one, two := worker.Trail{1}, worker.Trail{1, 2}
	story := []schemas.Event{
		{Type: "queued", Submission: 7},
		{Type: "started", Attempt: 1}, {Type: "checkpoint", Attempt: 1}, {Type: "retrying", Attempt: 1},
		{Type: "started", Attempt: 2}, {Type: "progress", Attempt: 2, Message: worker.Signature(2)}, {Type: "succeeded", Attempt: 2},
	}
	for i := range story {
		story[i].Seq = int64(i + 1)
	}
	return &Account{
		Order: Order{ID: "task", Plan: worker.Plan{Steps: 2}, Follow: true}, Submission: 7,
		Polls: []Poll{{State: "running", Attempts: 1, Checkpoint: 1}, {State: "succeeded", Attempts: 2, Checkpoint: 2}},
		Testimony: []worker.Note{
			{Attempt: 1, Files: worker.Files{}.Sum()}, {Attempt: 1, Acked: true, Trail: one},
			{Attempt: 2, Trail: one, Files: one.Files().Sum()}, {Attempt: 2, Acked: true, Trail: two},
		},
		Stored: append(slices.Clone(story), story[2]), Heard: slices.Clone(story[3:]), Followed: story,
		Output: map[int]string{2: worker.Line(2)},
		Status: schemas.Status{
			State: "succeeded", ExitCode: new(0), Result: []byte(`{"Attempt":2,"Trail":[1,2]}`),
			Attempts: []schemas.Attempt{{Number: 1, Outcome: "lost"}, {Number: 2, Outcome: "succeeded", ResumedFrom: 1}},
		},
		State: two, Files: two.FinalFiles(2).Sum(),
	}
}

func TestTheCheckerFindsEachKindOfViolation(t *testing.T) {
	if found := Check(&History{Tasks: []*Account{sound()}}); len(found) > 0 {
		t.Fatalf("a sound history has the violations %v", found)
	}
	for name, c := range map[string]struct {
		spoil func(*Account)
		want  Rule
	}{
		"vanished":           {func(a *Account) { a.Status = schemas.Status{} }, noLoss},
		"never ended":        {func(a *Account) { a.Status.State = "retrying" }, noLoss},
		"no verdict":         {func(a *Account) { a.Submission = 8 }, noLoss},
		"end changed":        {func(a *Account) { a.Polls = append(a.Polls, Poll{State: "failed", Attempts: 2, Checkpoint: 2}) }, oneEnd},
		"ended twice":        {func(a *Account) { a.Stored = append(a.Stored, schemas.Event{Seq: 8, Type: "succeeded"}) }, oneEnd},
		"failed for nothing": {func(a *Account) { a.Status.State = "failed" }, rightEnd},
		"cancelled by none":  {func(a *Account) { a.Status.State = "cancelled" }, rightEnd},
		"state rolled back":  {func(a *Account) { a.State = worker.Trail{2, 2} }, noRollback},
		"status went back":   {func(a *Account) { a.Polls[0].Checkpoint = 3 }, noRollback},
		"restored old files": {func(a *Account) { a.Testimony[2].Files = worker.Files{}.Sum() }, filesMatch},
		"lost its report":    {func(a *Account) { a.Files = a.State.Files().Sum() }, filesMatch},
		"stale checkpoint":   {func(a *Account) { a.Testimony[1].Trail = worker.Trail{1, 1} }, noStaleWrite},
		"stale progress":     {func(a *Account) { a.Stored[5].Message = worker.Signature(1) }, noStaleWrite},
		"stale result":       {func(a *Account) { a.Status.Result = []byte(`{"Attempt":1,"Trail":[1,2]}`) }, noStaleWrite},
		"attempt ran twice":  {func(a *Account) { a.Testimony = append(a.Testimony, a.Testimony[2]) }, noStaleWrite},
		"event missing":      {func(a *Account) { a.Stored = slices.Delete(a.Stored, 3, 4) }, wholeStreams},
		"event rewritten":    {func(a *Account) { a.Heard[0].Outcome = "oom" }, wholeStreams},
		"follower skipped":   {func(a *Account) { a.Followed = a.Followed[1:] }, wholeStreams},
		"output missing":     {func(a *Account) { a.Output = nil }, wholeStreams},
	} {
		a := sound()
		c.spoil(a)
		found := Check(&History{Tasks: []*Account{a}})
		if !slices.ContainsFunc(found, func(v Violation) bool { return v.Rule == c.want }) {
			t.Errorf("%s: found %v, want a violation of %q", name, found, c.want)
		}
	}
	want := []Violation{{Rule: noLeak, Detail: "a key"}, {Rule: noCrash, Detail: "a panic"}}
	if found := Check(&History{Leaks: []string{"a key"}, Incidents: []string{"a panic"}}); !slices.Equal(found, want) {
		t.Errorf("found %v, want %v", found, want)
	}
}
