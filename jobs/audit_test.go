package jobs_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestAForgottenSubmissionIsAdmitted(t *testing.T) {
	p := unservedPublisher(t)
	p.submit("{id: a, image: app}")
	jobstest.Forget(t, p.js, "REKINDLE_SUBMIT", jetstream.ConsumerConfig{Durable: "admission"})

	p.serve()
	jobstest.Eventually(t, "the task exists", func() bool {
		_, err := p.backend.Ledger.Get(t.Context(), "a")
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
	done := p.claimNext(intake)
	must(0, p.backend.Queue.Withdraw(t.Context(), &must(done.Finish(t.Context(), ledger.Ending{Outcome: schemas.OutcomeSucceeded})).Record))
	p.claimNext(intake)
	auditor := p.backend.Queue.Auditor()
	for range 3 {
		must(0, auditor.Audit(t.Context(), func(consumer, why string) { t.Errorf("%s was rewound: %s", consumer, why) }))
		time.Sleep(time.Second)
	}
}

// Such a consumer ignores acknowledgements, and a message that stayed would keep out the task's next one.
func TestATaskIsTakenBackThoughItsDeliveryIsForgotten(t *testing.T) {
	ctx, p := t.Context(), unservedPublisher(t)
	intake := must(p.backend.Queue.Intake(ctx, []string{"default"}, time.Hour))
	task, _, err := p.backend.Ledger.Admit(ctx, ledger.Submission{Spec: schemas.Task{ID: "a", Image: "app"}.WithDefaults()})
	must(0, err)
	must(0, p.backend.Queue.OfferAll(ctx, []*ledger.Entry{task}))
	delivery := must(intake.Next(ctx, 1))[0]
	must(p.js.ResetConsumerToSequence(ctx, "REKINDLE_WORK", "queue-default", 1))

	must(0, p.backend.TakeBack(ctx, delivery))
	if must(p.backend.Queue.Offered(ctx, &task.Record)) {
		t.Error("the task's work message is still there")
	}
}
