package chaos

import (
	"fmt"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// workflowSummary counts what the run has asked of scheduling, parents, schedules and webhooks.
func (h *History) workflowSummary() string {
	byOwner, order, parents, schedules, webhooks := tally{}, tally{}, tally{}, tally{}, tally{}
	for _, task := range h.Tasks {
		byOwner["of "+task.Owner]++
		order.addIf(task.Priority != 0, "with a priority")
		order.addIf(task.Delay > 0, "with start_at")
		order.addIf(task.After != "", "after another")
		order.addIf(task.FilesFrom != "", "with another's file")
		order.addIf(task.Concurrency.Key != "", "with a key")
		order.addIf(task.Status.State == schemas.StateFailed && len(task.Status.Attempts) == 0, "failed by a need")
		if task.Plan.Calls != nil {
			task.countCalls(parents)
		}
	}
	for _, s := range h.Schedules {
		for _, task := range s.Tasks {
			schedules["tasks under "+string(s.Overlap)]++
			schedules.addIf(task.Status.CreatedAt.Sub(s.dueAt(task)) >= s.Every, "catch-ups")
		}
	}
	for _, task := range h.all() {
		accepted := count(task.WebhookTries, func(try WebhookTry) bool { return try.Accepted })
		webhooks["delivered"] += min(accepted, 1)
		webhooks["repeats"] += max(accepted-1, 0)
		webhooks["refused tries"] += len(task.WebhookTries) - accepted
	}
	return fmt.Sprintf("submitted: %s; %s\nparents: %s\nschedules: %s\nwebhooks: %s\n", byOwner, order, parents, schedules, webhooks)
}

func (h *TaskHistory) countCalls(t tally) {
	t[string(h.Status.State)]++
	t.addIf(h.holdsVM(), "without snapshots")
	for _, child := range h.Children {
		t["children"]++
		t.addIf(child.Status.State == schemas.StateCancelled, "children cancelled")
	}
	for i, step := range h.FilesSteps {
		call := h.Plan.Calls[i]
		t.addIf(call.Verb != proto.Receive, "calls of "+string(call.Verb))
		t.addIf(call.Verb == proto.Receive && step.Answer != worker.TimedOut, "signals over "+call.Name)
	}
	t["signals planned for after the call"] += count(h.Signals, func(s Signal) bool { return s.Late > 0 })
}

func (t tally) addIf(holds bool, name string) {
	if holds {
		t[name]++
	}
}
