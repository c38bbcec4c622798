package jobs_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

const everySecond = `{cron: "* * * * * *", overlap: allow, task: {image: app}}`

func (in *installation) serveWith(upkeep jobs.Upkeep) (stop func()) {
	return jobstest.Background(in.t, func(ctx context.Context) error { return in.Backend.Serve(ctx, upkeep) })
}

func (in *installation) setSchedule(id, text string) schemas.Schedule {
	return must(in.Service.SetSchedule(in.t.Context(), "", id, must(schemas.ParseSchedule([]byte(text)))))
}

// scheduled returns the ids of a schedule's tasks, in the order of their due times.
func (in *installation) scheduled(id string) (ids []string) {
	for _, task := range must(in.Service.List(in.t.Context(), jobs.Filter{Tags: map[string]string{"schedule": id}})).Tasks {
		ids = append(ids, task.ID)
	}
	slices.Sort(ids)
	return ids
}

// overdue returns a schedule's record, once that has been due for so long.
func (in *installation) overdue(id string, by time.Duration) (e *ledger.Entry) {
	jobstest.Eventually(in.t, id+" is due", func() bool {
		e = must(in.Backend.Ledger.Schedule(in.t.Context(), schemas.DefaultOwner, id))
		return e.Now.After(e.Timetable.Next.Add(by))
	})
	return e
}

func (in *installation) fire(id string) schemas.Schedule {
	in.overdue(id, 0)
	must(0, in.Backend.FireSchedules(in.t.Context()))
	return must(in.Service.Schedule(in.t.Context(), "", id))
}

func TestTwoServersMakeOneTaskForEachDueTime(t *testing.T) {
	t.Parallel()
	in := install(t, jobstest.Start(t))
	in.serveWith(jobs.Upkeep{})
	install(t, in.stores).serveWith(jobs.Upkeep{})
	first := in.setSchedule("tick", everySecond).NextAt
	jobstest.Eventually(t, "three are made", func() bool { return len(in.scheduled("tick")) >= 3 })
	ids := in.scheduled("tick")
	sameTime := func(a, b string) bool { return strings.Split(a, "-")[1] == strings.Split(b, "-")[1] }
	if !strings.HasPrefix(ids[0], "tick-"+first.Format("20060102T150405Z")) || len(slices.CompactFunc(slices.Clone(ids), sameTime)) != len(ids) {
		t.Errorf("from %v: %v", first, ids)
	}
}

func TestAScheduleThroughCrashesAndOutages(t *testing.T) {
	t.Parallel()
	in, ctx := install(t, jobstest.Start(t)), t.Context()
	set := in.setSchedule("s", everySecond)

	// A server dies between the two steps.
	seen := in.overdue("s", 0)
	task, _, err := in.Backend.Ledger.Admit(ctx, seen.Firing(set.NextAt, ""))
	must(0, err)
	if again := in.setSchedule("s", everySecond); !again.NextAt.Equal(set.NextAt) {
		t.Errorf("the same spec moved it to %v", again.NextAt)
	}
	if s := in.fire("s"); s.LastTask != task.ID || len(in.scheduled("s")) != 1 {
		t.Fatalf("after a crash: %+v, %v", s, in.scheduled("s"))
	}

	// Three times pass with no server, and Redis is killed.
	in.stores.Redis.Stop()
	in.stores.Redis.Start()
	jobstest.Eventually(t, "Redis is back", func() bool { return in.Service.Ready(ctx) == nil })
	seen = in.overdue("s", 2*time.Second)
	if s := in.fire("s"); !s.NextAt.After(seen.Now) || len(in.scheduled("s")) != 2 {
		t.Fatalf("after an outage: %+v, %v", s, in.scheduled("s"))
	}

	// A server that read it before a pause can make nothing, and resuming does not catch up.
	seen = in.overdue("s", 0)
	must(in.Service.PauseSchedule(ctx, "", "s", true))
	if _, _, err := in.Backend.Ledger.Admit(ctx, seen.Firing(seen.Timetable.Next, "")); !errors.Is(err, ledger.ErrFenced) {
		t.Errorf("a stale admission: %v", err)
	}
	if due := must(in.Backend.Ledger.DueSchedules(ctx, 1)); len(due) > 0 {
		t.Errorf("paused, and due: %v", due)
	}
	if s := must(in.Service.PauseSchedule(ctx, "", "s", false)); !s.NextAt.After(seen.Now) {
		t.Errorf("resumed at %v", s.NextAt)
	}

	// A due time outlasts the loss of NATS.
	in.stores.NATS.Stop()
	jobstest.Eventually(t, "NATS is missed", func() bool { return in.Backend.Queue.Connected() != nil })
	seen = in.overdue("s", 0)
	err = in.Backend.FireSchedules(ctx)
	if e := in.overdue("s", 0); err == nil || !strings.HasPrefix(e.Message, "delayed") || !e.Timetable.RetryAt.After(seen.Now) {
		t.Errorf("without NATS: %v, %+v", err, e.Record)
	}
	in.stores.NATS.Start()
	in.serveWith(jobs.Upkeep{})
	jobstest.Eventually(t, "it is caught up", func() bool {
		return slices.Contains(in.scheduled("s"), seen.Firing(seen.Timetable.Next, "").Spec.ID)
	})
}

func TestOverlap(t *testing.T) {
	t.Parallel()
	in, ctx := install(t, jobstest.Start(t)), t.Context()
	in.setSchedule("skip", `{cron: "@every 1s", task: {image: app}}`)
	first := in.fire("skip").LastTask
	if s := in.fire("skip"); s.LastTask != first || !strings.HasPrefix(s.Message, "skipped") {
		t.Errorf("while one is queued: %+v", s)
	}
	in.Claim(t, first).Succeed("")
	if s := in.fire("skip"); s.LastTask == first || s.Message != "" {
		t.Errorf("once it has ended: %+v", s)
	}

	in.setSchedule("queue", `{cron: "@yearly", overlap: queue, task: {image: app}}`)
	for range 2 {
		if task := must(in.Service.RunSchedule(ctx, "", "queue")); task.Spec.Concurrency.Limit != 1 {
			t.Errorf("concurrency: %+v", task.Spec.Concurrency)
		}
	}
	if _, err := in.Service.RunSchedule(ctx, "", "queue"); !errors.Is(err, jobs.ErrConflict) {
		t.Errorf("a third: %v", err)
	}
}

func TestAScheduleKeepsItsUploadsAndOutlivesARefusal(t *testing.T) {
	t.Parallel()
	in, ctx := install(t, jobstest.Start(t)), t.Context()
	digest, _, err := in.Service.PutBlob(ctx, "", strings.NewReader("data"))
	must(0, err)
	must(in.Service.SetImage(ctx, "", "app", schemas.ImageSpec{Image: "app"}))
	in.setSchedule("s", `{cron: "@every 1s", task: {image: "named:app", files: {f: {blob: "`+digest+`"}}}}`)
	must(0, in.Service.RemoveImage(ctx, "", "app"))
	if s := in.fire("s"); !strings.HasPrefix(s.Message, "refused: image") || !s.NextAt.After(s.LastDueAt) {
		t.Errorf("without its image: %+v", s)
	}
	kept := must(in.Backend.Ledger.UsesBlob(ctx, schemas.DefaultOwner, digest))
	must(0, in.Service.RemoveSchedule(ctx, "", "s"))
	if !kept || must(in.Backend.Ledger.UsesBlob(ctx, schemas.DefaultOwner, digest)) {
		t.Errorf("the upload was kept: %v, and must be until the schedule is removed", kept)
	}
}

func TestSchedulesOverNATS(t *testing.T) {
	p := newPublisher(t)
	send := func(rest, body string) uint64 {
		return must(p.js.Publish(t.Context(), schemas.ScheduleSubject+rest, []byte(body))).Sequence
	}
	p.hear(schemas.RejectedSubject, schemas.EventRejected, send("s", "cron: often\ntask: {image: app}"))
	p.hear(schemas.RejectedSubject, schemas.EventRejected, send("s.explode", ""))
	send("s", "cron: '@yearly'\ntask: {image: app, owner: alice}")
	send("s.pause", "owner: alice")
	send("s.run", "owner: alice")
	jobstest.Eventually(t, "it has run while paused", func() bool {
		s, _ := p.service.Schedule(t.Context(), "alice", "s")
		return s.Paused && s.LastTask != ""
	})
	send("s.rm", "owner: alice")
	jobstest.Eventually(t, "it is gone", func() bool { return len(must(p.service.Schedules(t.Context(), jobs.Filter{})).Schedules) == 0 })
}
