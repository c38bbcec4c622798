package chaos

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/loadtest/fleet"
	"github.com/rekindle-vm/rekindle/schemas"
)

func second(n int64) time.Time { return time.Unix(n, 0).UTC() }

// succeeded is the valid history of a task that ran once, between two times, and took a step for each answer.
func succeeded(id string, from, to int64, answers ...string) *TaskHistory {
	var steps worker.StepLog
	reports := []worker.Report{{Process: 1, Start: true, Files: steps.Files().Sum()}}
	for _, answer := range answers {
		steps = append(steps, worker.Step{Process: 1, Answer: answer})
		reports = append(reports, worker.Report{Process: 1, StepLog: steps, Files: steps.Files().Sum()})
	}
	var output []schemas.Output
	for _, report := range reports {
		output = append(output, schemas.Output{Attempt: 1, Data: []byte(report.Line())})
	}
	result, _ := json.Marshal(worker.Result{Process: 1, StepLog: steps}) // plain values
	return &TaskHistory{
		Scenario: Scenario{ID: id, Plan: worker.Plan{Steps: len(steps)}}, Reports: reports, Output: output,
		Stored: []schemas.Event{{Seq: 1, Type: "started", Attempt: 1, Runner: id, MemoryBytes: int64(taskMemory)}, {Seq: 2, Type: "succeeded", Attempt: 1}},
		Status: schemas.Status{
			State: "succeeded", ExitCode: new(0), Result: result, CreatedAt: second(from), EndedAt: second(to),
			Attempts: []schemas.Attempt{{Number: 1, StartedAt: second(from)}},
		},
		FilesSteps: steps, Files: steps.FinalFiles(1).Sum(),
	}
}

// workflows is a valid history, with its parts by name.
type workflows struct {
	History
	first, next, parent, child *TaskHistory
	allow, skip                *ScheduleHistory
}

func validWorkflows() *workflows {
	w := &workflows{first: succeeded("first", 10, 20, ""), next: succeeded("next", 30, 40, ""), child: succeeded("child", 1, 2, "")}
	w.first.Concurrency = concurrencyKeys[0]
	w.next.Order = Order{Concurrency: concurrencyKeys[0], StartAt: second(25), FilesFrom: "first"}
	w.next.Reports[0].Given = w.first.stepsFile()

	w.next.Webhook, w.next.Status.Deliveries = true, []schemas.Delivery{{ID: "msg", State: "delivered"}}
	for _, accepted := range []bool{false, true} {
		w.next.WebhookTries = append(w.next.WebhookTries, WebhookTry{"msg", "task.succeeded", second(40), true, accepted})
	}

	w.parent = succeeded("parent", 0, 5, "child", "child", "succeeded succeeded", w.child.stepsFile(), "0", "1", worker.TimedOut)
	spawn, receive := worker.Call{Verb: proto.Spawn, Name: "key"}, worker.Call{Verb: proto.Receive, Name: overHTTP}
	w.parent.Plan.Calls = []worker.Call{spawn, spawn, {Verb: proto.Wait}, {Verb: proto.Fetch, Name: "key"}, receive, receive, receive}
	w.parent.Signals, w.parent.Children = []Signal{{Name: overHTTP}, {Name: overHTTP}}, []*TaskHistory{w.child}
	w.child.Parent, w.child.Plan.Key = "parent", "key"

	// The task that is due at 20 catches up for 30 too, and the one that runs until 125 has 120 skipped.
	w.allow = &ScheduleHistory{ID: "allow", Overlap: "allow", Every: 10 * time.Second, Created: second(5), Stopped: second(55)}
	w.allow.Tasks = []*TaskHistory{firing(w.allow, 10, 10, 11), firing(w.allow, 20, 35, 36), firing(w.allow, 40, 40, 41), firing(w.allow, 50, 50, 51)}
	w.skip = &ScheduleHistory{ID: "skip", Overlap: "skip", Every: 10 * time.Second, Created: second(105), Stopped: second(135)}
	w.skip.Tasks = []*TaskHistory{firing(w.skip, 110, 110, 125), firing(w.skip, 130, 130, 131)}

	w.History = History{
		RunnerMemory: int64(taskMaxMemory), Tasks: []*TaskHistory{w.first, w.next, w.parent}, Schedules: []*ScheduleHistory{w.allow, w.skip},
		Faults: []fleet.Injection{{Victim: "redis-1", Began: second(19), Healed: second(34)}},
	}
	return w
}

func firing(s *ScheduleHistory, due, made, ended int64) *TaskHistory {
	return succeeded(s.ID+second(due).Format("-20060102T150405Z-")+fmt.Sprint(made), made, ended, "")
}

func TestTheCheckerFindsEachViolationOfAWorkflow(t *testing.T) {
	if found := Check(&validWorkflows().History); len(found) > 0 {
		t.Fatalf("a sound history has the violations %v", found)
	}
	answer := func(step int, text string) func(*workflows) {
		return func(w *workflows) { w.parent.FilesSteps[step].Answer = text }
	}
	for name, c := range map[string]struct {
		corrupt func(*workflows)
		want    Rule
	}{
		"before start_at":       {func(w *workflows) { w.next.StartAt = second(31) }, noEarlyStart},
		"before its need":       {func(w *workflows) { w.first.After = "next" }, noEarlyStart},
		"after a failure":       {func(w *workflows) { w.first.Status.State = "failed" }, noEarlyStart},
		"failed at its gate":    {func(w *workflows) { w.next.Status.State, w.next.Status.Attempts, w.next.Reports = "failed", nil, nil }, rightEnd},
		"given no file":         {func(w *workflows) { w.next.Reports[0].Given = "" }, filesArrive},
		"key over its limit":    {func(w *workflows) { w.first.Status.EndedAt = second(35) }, keyLimit},
		"two children":          {func(w *workflows) { w.parent.Children = append(w.parent.Children, w.child) }, oneChild},
		"child vanished":        {func(w *workflows) { w.parent.Children = nil }, oneChild},
		"another id for a key":  {answer(1, "twin"), oneChild},
		"wait ended early":      {answer(2, "running"), childrenEnd},
		"child outlived cancel": {func(w *workflows) { w.parent.Status.State, w.child.Status.State = "cancelled", "running" }, childrenEnd},
		"child cancelled":       {func(w *workflows) { w.child.Status.State = "cancelled" }, rightEnd},
		"fetched another file":  {answer(3, "[]"), filesArrive},
		"signal skipped":        {answer(4, "1"), signalsInOrder},
		"signal taken twice":    {answer(5, "0"), signalsInOrder},
		"last signal repeated":  {answer(6, "1"), signalsInOrder},
		"signal lost":           {answer(5, worker.TimedOut), signalsInOrder},
		"due time fired twice":  {func(w *workflows) { w.allow.Tasks = append(w.allow.Tasks, firing(w.allow, 40, 41, 42)) }, oneTaskADueTime},
		"two catch-ups":         {func(w *workflows) { w.allow.Tasks = append(w.allow.Tasks, firing(w.allow, 30, 35, 36)) }, oneTaskADueTime},
		"no catch-up":           {func(w *workflows) { w.allow.Tasks = slices.Delete(w.allow.Tasks, 1, 2) }, oneTaskADueTime},
		"gap with no fault":     {func(w *workflows) { w.Faults[0].Victim = "runner-1" }, oneTaskADueTime},
		"fired early":           {func(w *workflows) { w.allow.Tasks[0].Status.CreatedAt = second(9) }, oneTaskADueTime},
		"stopped firing":        {func(w *workflows) { w.allow.Stopped = second(90) }, oneTaskADueTime},
		"overlapped":            {func(w *workflows) { w.skip.Tasks[0].Status.EndedAt = second(131) }, oneTaskADueTime},
		"skipped for nothing":   {func(w *workflows) { w.skip.Tasks[0].Status.EndedAt = second(111) }, oneTaskADueTime},
		"second webhook-id":     {func(w *workflows) { w.next.WebhookTries[0].ID = "other" }, oneWebhook},
		"shared webhook-id":     {func(w *workflows) { w.first.Webhook, w.first.Status.Deliveries = true, w.next.Status.Deliveries }, oneWebhook},
		"wrong signature":       {func(w *workflows) { w.next.WebhookTries[0].Verified = false }, oneWebhook},
		"wrong end":             {func(w *workflows) { w.next.WebhookTries[1].Type = "task.failed" }, oneWebhook},
		"never accepted":        {func(w *workflows) { w.next.WebhookTries[1].Accepted = false }, oneWebhook},
		"never delivered":       {func(w *workflows) { w.next.Status.Deliveries[0].State = "pending" }, oneWebhook},
	} {
		w := validWorkflows()
		c.corrupt(w)
		if found := Check(&w.History); !slices.ContainsFunc(found, func(v Violation) bool { return v.Rule == c.want }) {
			t.Errorf("%s: found %v, want a violation of %q", name, found, c.want)
		}
	}
}
