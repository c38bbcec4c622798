package jobs_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestAForgottenSubmissionIsAdmitted(t *testing.T) {
	t.Parallel()
	stores := jobstest.Start(t)
	backend := jobstest.Connect(t, stores.Config(t))
	conn := must(nats.Connect(stores.NATS.URL))
	t.Cleanup(conn.Close)
	js := must(jetstream.New(conn))
	must(js.Publish(t.Context(), schemas.SubmitSubject, []byte("{id: a, image: app}")))
	jobstest.Forget(t, js, "REKINDLE_SUBMIT", jetstream.ConsumerConfig{Durable: "admission"})

	jobstest.Background(t, func(ctx context.Context) error { return backend.Serve(ctx, jobs.Upkeep{}) })
	jobstest.Eventually(t, "the task exists", func() bool {
		_, err := backend.Ledger.Get(t.Context(), "a")
		return err == nil
	})
}

func TestAForgottenTaskIsDeliveredAgain(t *testing.T) {
	p := newPublisher(t)
	p.submit("{id: a, image: app}")
	jobstest.Forget(t, p.js, "REKINDLE_WORK", jetstream.ConsumerConfig{
		Durable: "queue-default", FilterSubject: "rekindle.work.default.>", MaxWaiting: 10_000,
	})

	intake := must(p.backend.Queue.Intake(t.Context(), []string{"default"}, time.Hour))
	jobstest.Eventually(t, "a runner gets the task", func() bool {
		got := must(intake.Next(t.Context(), 1))
		return len(got) == 1 && got[0].Ticket.ID == "a"
	})
}

func TestASoundConsumerIsNotRewound(t *testing.T) {
	p := newPublisher(t)
	intake := must(p.backend.Queue.Intake(t.Context(), []string{"default"}, time.Hour))
	// An older message in another queue, one that is done, and one that a runner holds.
	p.submit("{id: other, image: app, queue: other}\n---\n{id: done, image: app}\n---\n{id: held, image: app}")
	jobstest.Eventually(t, "a runner holds the last task", func() bool {
		got := must(intake.Next(t.Context(), 1))
		if len(got) == 1 && got[0].Ticket.ID == "done" {
			must(0, got[0].Done(t.Context()))
		}
		return len(got) == 1 && got[0].Ticket.ID == "held"
	})
	auditor := p.backend.Queue.Auditor()
	for range 3 {
		must(0, auditor.Audit(t.Context(), func(consumer, why string) { t.Errorf("%s was rewound: %s", consumer, why) }))
		time.Sleep(time.Second)
	}
}
