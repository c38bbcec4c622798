package ledger_test

import (
	"errors"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestAClaimSeesWhatOthersWroteMeanwhile(t *testing.T) {
	f := open(t)
	task := f.admit(spec("a"))
	claim := f.claim(task, time.Hour)
	lost := ledger.Ending{Outcome: schemas.OutcomeLost}
	if must(claim.WouldEnd(f.ctx, lost)) {
		t.Error("a first lost attempt would end the task")
	}
	must(f.Cancel(f.ctx, &task.Record))
	if !must(claim.WouldEnd(f.ctx, lost)) {
		t.Error("a lost attempt would not end a task that was cancelled")
	}
	check(claim.Progress(f.ctx, schemas.Progress{Done: 1}))
	if got := must(claim.Finish(f.ctx, lost)); got.State != schemas.StateCancelled || got.Progress.Done != 1 {
		t.Errorf("the task ended as %s, with progress %+v", got.State, got.Progress)
	}
}

func TestATicketNamesTheLedgerThatHoldsItsTask(t *testing.T) {
	f := open(t)
	before := f.admit(spec("a")).Ticket()
	check(jobstest.Client(f.redis).FlushAll(f.ctx).Err())
	after := f.admit(spec("b")).Ticket()
	if stored := must(f.Get(f.ctx, "b")).LedgerID; after.Ledger != stored || after.Ledger == before.Ledger {
		t.Errorf("tickets name ledger %s and then %s, and Redis holds %s", before.Ledger, after.Ledger, stored)
	}
}

func TestAnUndisturbedTaskRepeatsNoEvent(t *testing.T) {
	f := open(t)
	runner := must(ledger.Open(f.ctx, jobstest.Client(f.redis), nil, f.events))
	task := f.admit(spec("a"))
	claim := must(runner.Claim(f.ctx, task.Ticket(), claimant(task, time.Hour)))
	check(claim.Checkpoint(f.ctx, []byte("state"), ""))
	must(claim.Finish(f.ctx, ledger.Ending{Outcome: schemas.OutcomeSucceeded}))
	if events := f.events.of(task.Incarnation); len(events) != 4 || f.events.repeats != 0 {
		t.Errorf("%d repeats of %+v", f.events.repeats, events)
	}
	jobstest.Eventually(t, "the outbox is empty", func() bool {
		return len(must(f.Unpublished(f.ctx, time.Now().Add(time.Hour), 1))) == 0
	})
}

func TestAClaimOnAGuessKeepsTheWholeRecord(t *testing.T) {
	f := open(t)
	tagged := spec("a")
	tagged.Tags = map[string]string{"team": "research"}
	task := f.admit(tagged)
	by := claimant(task, time.Hour)
	by.Guess = task.InitialRecord().Entry(task.TaskSpec)
	must(f.Claim(f.ctx, task.Ticket(), by))
	if got := must(f.Get(f.ctx, "a")); got.State != schemas.StateRunning || got.Tags["team"] != "research" || !got.CreatedAt.Equal(task.CreatedAt) {
		t.Errorf("the record is %+v", got.Record)
	}

	by.Token = ledger.NewToken()
	if _, err := f.Claim(f.ctx, task.Ticket(), by); !errors.As(err, new(*ledger.WaitError)) {
		t.Errorf("a second claim on the same guess got %v, want to wait", err)
	}
	f.redis.Stop()
	if _, err := f.Get(f.ctx, "a"); err == nil || f.Reachable() {
		t.Errorf("Redis is stopped, but a read gives %v and Reachable is %t", err, f.Reachable())
	}
}
