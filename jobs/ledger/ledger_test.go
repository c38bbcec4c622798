package ledger_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

var succeeded = ledger.Ending{Outcome: schemas.OutcomeSucceeded}

func TestAStaleClaimChangesNothing(t *testing.T) {
	f := open(t)
	task := f.admit(spec("a"))
	stale := f.claim(task, time.Millisecond)
	check(stale.Checkpoint(f.ctx, []byte("first"), "files-1"))
	f.expire("a")
	fresh := f.claim(task, time.Hour)
	if string(fresh.State) != "first" || fresh.Entry.Files != "files-1" {
		t.Errorf("resumed from %q and %q", fresh.State, fresh.Entry.Files)
	}

	before := fmt.Sprint(must(f.Get(f.ctx, "a")).Events)
	_, finishErr := stale.Finish(f.ctx, succeeded)
	for what, err := range map[string]error{
		"checkpoint": stale.Checkpoint(f.ctx, []byte("stale"), "files-2"), "progress": stale.Progress(f.ctx, schemas.Progress{}),
		"warn": stale.Warn(f.ctx, "x"), "message": stale.SetMessage(f.ctx, "x"), "pin": stale.PinImage(f.ctx, "x"), "finish": finishErr,
	} {
		wantErr(t, what, err, ledger.ErrFenced)
	}
	if after := fmt.Sprint(must(f.Get(f.ctx, "a")).Events); after != before {
		t.Errorf("events went from %s to %s", before, after)
	}
	if got := must(f.Renew(f.ctx, time.Hour, stale, fresh)); !slices.Equal(got, []ledger.LeaseStatus{ledger.LeaseLost, ledger.LeaseHeld}) {
		t.Errorf("statuses are %v", got)
	}
}

func TestCompletionRacingATakeoverHasOneWinner(t *testing.T) {
	f := open(t)
	for i := range 30 {
		task := f.admit(spec(fmt.Sprint("race-", i)))
		claim := f.claim(task, time.Millisecond)
		time.Sleep(3 * time.Millisecond)
		must(f.MarkReachable(f.ctx, time.Hour))

		var finishErr error
		var wg sync.WaitGroup
		wg.Go(func() { _, finishErr = claim.Finish(f.ctx, succeeded) })
		wg.Go(func() { must(f.Expire(f.ctx, task.ID)) })
		wg.Wait()

		want := schemas.EventSucceeded
		if finishErr != nil {
			wantErr(t, "finish", finishErr, ledger.ErrFenced)
			want = schemas.EventRetrying
		}
		events := f.events.of(task.Incarnation)
		if state := must(f.Get(f.ctx, task.ID)).State; string(state) != string(want) || len(events) != 3 || events[2].Type != want {
			t.Fatalf("finish gave %v, yet the task is %s after %+v", finishErr, state, events)
		}
	}
}

func TestTakeoversWaitOutAnOutage(t *testing.T) {
	f := open(t)
	const lease = 2 * time.Second
	claim := f.claim(f.admit(spec("a")), lease)
	f.redis.Stop()
	time.Sleep(lease + 100*time.Millisecond) // the outage itself
	f.redis.Start()

	must(f.MarkReachable(f.ctx, 0))
	if task := must(f.Expire(f.ctx, "a")); task.State != schemas.StateRunning {
		t.Fatalf("the task is %s before its owner could renew", task.State)
	}
	if got := must(f.Renew(f.ctx, lease, claim)); got[0] != ledger.LeaseHeld {
		t.Errorf("status is %v", got)
	}
}

func TestAFullRedisRefusesGrowthAndStillDrains(t *testing.T) {
	f := open(t)
	running, waiting := f.claim(f.admit(spec("running")), time.Hour), f.admit(spec("waiting"))
	check(running.Checkpoint(f.ctx, []byte("whole"), "files-1"))
	check(jobstest.Client(f.redis).ConfigSet(f.ctx, "maxmemory", "1").Err())

	_, _, err := f.Admit(f.ctx, ledger.Submission{Spec: spec("new")})
	wantErr(t, "admit", err, ledger.ErrFull)
	wantErr(t, "checkpoint", running.Checkpoint(f.ctx, []byte("refused"), "files-2"), ledger.ErrFull)
	if r, state, err := f.State(f.ctx, "running"); err != nil || string(state) != "whole" || r.Files != "files-1" {
		t.Errorf("the last checkpoint is now %q, %+v, %v", state, r, err)
	}
	must(f.Renew(f.ctx, time.Hour, running))
	for _, claim := range []*ledger.Claim{running, f.claim(waiting, time.Hour)} {
		check(f.Remove(f.ctx, &must(claim.Finish(f.ctx, succeeded)).Record))
	}
	if keys := jobstest.Client(f.redis).Keys(f.ctx, "*").Val(); !slices.Equal(keys, []string{"rekindle:meta"}) {
		t.Errorf("keys left: %v", keys)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	f := open(t)
	check(jobstest.Client(f.redis).HSet(f.ctx, "rekindle:meta", "format", 3).Err())
	_, err := ledger.Open(f.ctx, jobstest.Client(f.redis), nil, f.events)
	wantErr(t, "open", err, ledger.ErrNewerFormat)
}

func TestTheFormatRisesOnceOlderDaemonsAreGone(t *testing.T) {
	f := open(t)
	const meta = "rekindle:meta"
	beat := func() (format string) {
		must(f.MarkReachable(f.ctx, time.Second))
		return must(jobstest.Client(f.redis).HGet(f.ctx, meta, "format").Result())
	}
	shift := func(field string, by time.Duration) {
		check(jobstest.Client(f.redis).HIncrBy(f.ctx, meta, field, by.Milliseconds()).Err())
	}
	check(jobstest.Client(f.redis).HSet(f.ctx, meta, "format", 1).Err())
	for _, step := range []struct {
		what, format string
		happen       func()
	}{
		{"the first newer daemon has joined", "1", func() {}},
		{"an older one beats, an hour on", "1", func() { shift("older_pulse", -time.Hour); shift("pulse", -time.Millisecond) }},
		{"all were cut off for an hour", "1", func() {
			for _, field := range []string{"older_pulse", "newer_pulse", "pulse"} {
				shift(field, -time.Hour)
			}
		}},
		{"no older one was heard for an hour", "2", func() { shift("older_pulse", -time.Hour) }},
	} {
		if step.happen(); beat() != step.format {
			t.Errorf("once %s, the format is not %s", step.what, step.format)
		}
	}
}

func TestASnapshotIsFencedAndBuildsOnTheLedgers(t *testing.T) {
	f := open(t)
	ref := func(layers ...string) (r snapshot.Ref) {
		for _, name := range layers {
			r.Head, r.Layers = snapshot.Stream{Name: "head of " + name}, append(r.Layers, snapshot.Stream{Name: name})
		}
		return r
	}
	claim := f.claim(f.admit(spec("a")), time.Millisecond)
	commit := func(parent, next snapshot.Ref) error {
		return claim.Snapshot(f.ctx, parent, ledger.StoredSnapshot{Ref: next})
	}
	for range 2 { // as after a lost reply
		check(commit(ref(), ref("1")))
	}
	check(commit(ref("1"), ref("1", "2")))
	must(f.DropSnapshot(f.ctx, &claim.Entry.Record))
	wantErr(t, "on a dropped one", commit(ref("1", "2"), ref("1", "2", "3")), ledger.ErrSnapshotDropped)
	check(commit(ref(), ref("3")))
	task := f.expire("a")
	wantErr(t, "after the lease", commit(ref("3"), ref("3", "4")), ledger.ErrFenced)
	wantErr(t, "a grant after the lease", claim.Grow(f.ctx, 1<<40), ledger.ErrFenced)
	if task.Snapshot.Seq != 3 || task.Stored.Head != ref("3").Head {
		t.Errorf("the task has snapshot %+v at %+v", task.Snapshot, task.Stored)
	}
}

func TestATicketTellsRemovalFromLoss(t *testing.T) {
	f := open(t)
	task := f.admit(spec("a"))
	check(f.Remove(f.ctx, &must(f.Cancel(f.ctx, &task.Record)).Record))
	_, err := f.Inspect(f.ctx, task.Ticket(), 0)
	wantErr(t, "removed", err, ledger.ErrStaleTicket)

	f.admit(spec("a"))
	_, err = f.Inspect(f.ctx, task.Ticket(), 0)
	wantErr(t, "id reused", err, ledger.ErrStaleTicket)

	check(jobstest.Client(f.redis).FlushAll(f.ctx).Err())
	_, err = f.Inspect(f.ctx, task.Ticket(), 0)
	wantErr(t, "Redis emptied", err, ledger.ErrLedgerLost)
}

func TestAClaimCanBeRepeatedButNotShared(t *testing.T) {
	f := open(t)
	task := f.admit(spec("a"))
	by := claimant(task, time.Hour)
	for range 2 {
		if n := must(f.Claim(f.ctx, task.Ticket(), by)).Attempt(); n != 1 {
			t.Errorf("attempt %d", n)
		}
	}
	sibling := f.admit(spec("b"))
	capped := claimant(sibling, time.Hour)
	capped.OwnerCap = 1
	_, err := f.Claim(f.ctx, sibling.Ticket(), capped)
	wantErr(t, "a claim beyond the cap", err, ledger.ErrCapped)
	if _, err = f.Claim(f.ctx, task.Ticket(), claimant(task, time.Hour)); !errors.As(err, new(*ledger.WaitError)) {
		t.Errorf("a second claim: got %v, want a wait", err)
	}
}

func TestListPagesThroughAFilter(t *testing.T) {
	f := open(t)
	var want []string
	for i := range 20 {
		s := spec(fmt.Sprint("t", i))
		s.Owner, s.Tags = []string{"ann", "bo"}[i%2], map[string]string{`a="b`: fmt.Sprint(i % 3)}
		if f.admit(s); i%6 == 0 {
			want = slices.Insert(want, 0, s.ID)
		}
	}
	var got []string
	filter := ledger.Filter{State: schemas.StateQueued, Owner: "ann", Tags: map[string]string{`a="b`: "0"}, Limit: 3}
	for more := true; more; more = filter.Cursor != "" {
		tasks, next, err := f.List(f.ctx, filter)
		for _, task := range must(tasks, err) {
			got = append(got, task.ID)
		}
		filter.Cursor = next
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestASilentRunnerLeavesTheFleet(t *testing.T) {
	f := open(t)
	check(f.ReportRunner(f.ctx, schemas.Runner{Name: "alive"}, time.Hour))
	check(f.ReportRunner(f.ctx, schemas.Runner{Name: "silent"}, time.Millisecond))
	jobstest.Eventually(t, "one runner is left", func() bool {
		fleet := must(f.Fleet(f.ctx))
		return len(fleet) == 1 && fleet[0].Name == "alive"
	})
}
