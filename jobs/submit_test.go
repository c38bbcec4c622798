package jobs_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// publisher is any NATS client, beside a server.
type publisher struct {
	t       *testing.T
	service *jobs.Service
	backend *jobs.Backend
	stores  *jobstest.Stores
	js      jetstream.JetStream
	heard   chan *nats.Msg
	seen    map[string]bool // the ids of the messages that it has heard
}

func newPublisher(t *testing.T) *publisher {
	p := unservedPublisher(t)
	p.serve()
	return p
}

func (p *publisher) serve() {
	jobstest.Background(p.t, func(ctx context.Context) error { return p.backend.Serve(ctx, jobs.Upkeep{}) })
}

// unservedPublisher has no server until serve is called.
func unservedPublisher(t *testing.T) *publisher {
	t.Parallel()
	p := &publisher{t: t, stores: jobstest.Start(t), heard: make(chan *nats.Msg, 100), seen: map[string]bool{}}
	p.backend = jobstest.Connect(t, p.stores.Config(t))
	p.service = jobs.NewService(p.backend)
	conn := must(nats.Connect(p.stores.NATS.URL))
	t.Cleanup(conn.Close)
	must(conn.ChanSubscribe(schemas.ProgressSubject("*"), p.heard))
	must(conn.ChanSubscribe(schemas.RejectedSubject, p.heard))
	p.js = must(jetstream.New(conn))
	return p
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (p *publisher) submit(task string) uint64 {
	return must(p.js.Publish(p.t.Context(), schemas.SubmitSubject, []byte(task))).Sequence
}

// hear checks the next event that a plain subscriber gets, but for repeats that the stream drops.
func (p *publisher) hear(subject string, kind schemas.EventType, submission uint64) (e schemas.Event) {
	p.t.Helper()
	select {
	case msg := <-p.heard:
		id := msg.Header.Get(jetstream.MsgIDHeader)
		if id != "" && p.seen[id] {
			return p.hear(subject, kind, submission)
		}
		p.seen[id] = true
		if err := json.Unmarshal(msg.Data, &e); err != nil || !strings.HasPrefix(msg.Subject, subject) || e.Type != kind || e.Submission != submission {
			p.t.Fatalf("got %s on %s, want %s of submission %d on %s", msg.Data, msg.Subject, kind, submission, subject)
		}
	case <-time.After(jobstest.Timeout):
		p.t.Fatalf("no %s event came", kind)
	}
	return e
}

func TestEverySubmissionGetsAVerdict(t *testing.T) {
	p := newPublisher(t)
	const progress = "rekindle.progress.a"

	seq := p.submit("{id: a, image: app, memory: 128}")
	p.hear(progress, "rejected", seq)
	if e := p.hear(schemas.RejectedSubject, "rejected", seq); !strings.Contains(e.Message, "memory") {
		t.Errorf("the reason is %q", e.Message)
	}
	// The id is still free, and then the same task in other words is the same task.
	p.hear(progress, "queued", p.submit("{id: a, image: app}"))
	p.hear(progress, "queued", p.submit(`{"ID": "a", "image": "app", "memory": "512m"}`))
	// Another spec is refused without troubling those who follow the task.
	p.hear(schemas.RejectedSubject, "rejected", p.submit("{id: a, image: other}"))

	must(p.service.Cancel(t.Context(), "a"))
	final := p.hear(progress, "cancelled", 0)
	p.hear(progress, "queued", p.submit("{id: a, image: app}"))
	if again := p.hear(progress, "cancelled", 0); again.Seq != final.Seq || !again.Time.Equal(final.Time) {
		t.Errorf("the final event was %+v, and is now %+v", final, again)
	}

	seq = p.submit("image: one\n---\nimage: two")
	if one, two := p.hear("rekindle.progress.", "queued", seq), p.hear("rekindle.progress.", "queued", seq); one.Task == two.Task {
		t.Errorf("both tasks are %s", one.Task)
	}
}

func TestATaskThatEndsDuringItsResubmission(t *testing.T) {
	p := newPublisher(t)
	p.hear("rekindle.progress.a", "queued", p.submit("{id: a, image: app}"))
	waiting := must(p.backend.Ledger.Get(t.Context(), "a"))
	must(p.service.Cancel(t.Context(), "a"))
	if err := jobs.AnswerDuplicate(p.backend, t.Context(), queue.Submission{Sequence: 7}, waiting); err != nil {
		t.Fatal(err)
	}
	last := must(must(p.js.Stream(t.Context(), schemas.ProgressStream)).GetLastMsgForSubject(t.Context(), "rekindle.progress.a"))
	if !strings.Contains(string(last.Data), `"type":"cancelled"`) {
		t.Errorf("a publisher would wait for ever after %s", last.Data)
	}
}

func TestAServerOutlivesItsSubscription(t *testing.T) {
	p := newPublisher(t)
	p.hear("rekindle.progress.a", "queued", p.submit("{id: a, image: app}"))
	jobstest.Eventually(t, "the submission is acknowledged", func() bool {
		return must(p.js.Stream(t.Context(), "REKINDLE_SUBMIT")).CachedInfo().State.Msgs == 0
	})
	if err := p.js.DeleteConsumer(t.Context(), "REKINDLE_SUBMIT", "admission"); err != nil {
		t.Fatal(err)
	}
	p.hear("rekindle.progress.b", "queued", p.submit("{id: b, image: app}"))
}

func TestASubmissionWaitsOutAnOutageOfRedis(t *testing.T) {
	p := newPublisher(t)
	p.stores.Redis.Stop()
	const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	msg := &nats.Msg{Subject: schemas.SubmitSubject, Data: []byte("image: app"), Header: nats.Header{"Traceparent": {traceparent}}}
	seq := must(p.js.PublishMsg(t.Context(), msg)).Sequence
	if _, _, err := p.service.Submit(t.Context(), schemas.Task{Image: "app"}, ""); !errors.Is(err, jobs.ErrUnavailable) {
		t.Errorf("a direct submission gave %v", err)
	}
	p.stores.Redis.Start()
	e := p.hear("rekindle.progress.", "queued", seq)
	if got := must(p.backend.Ledger.Get(t.Context(), e.Task)).Traceparent; got != traceparent {
		t.Errorf("traceparent is %q", got)
	}
}

// A server may die after any step of admission.
func TestTheReconcilerFinishesAnAdmission(t *testing.T) {
	p := newPublisher(t)
	mute := must(ledger.Open(t.Context(), jobstest.Client(p.stores.Redis), nil, unreachable{}))
	task, _, err := mute.Admit(t.Context(), ledger.Submission{Spec: schemas.Task{ID: "a", Image: "app"}.WithDefaults()})
	must(task, err)

	p.hear("rekindle.progress.a", "queued", 0)
	jobstest.Eventually(t, "the work message is there", func() bool { return must(p.backend.Queue.Offered(t.Context(), &task.Record)) })
}

type unreachable struct{}

func (unreachable) PublishEvent(context.Context, schemas.Event) error { return nats.ErrDisconnected }

func TestAFollowerEndsEvenIfTheEventsAreGone(t *testing.T) {
	p := newPublisher(t)
	p.hear("rekindle.progress.a", "queued", p.submit("{id: a, image: app}"))
	must(p.service.Cancel(t.Context(), "a"))
	if err := must(p.js.Stream(t.Context(), schemas.ProgressStream)).Purge(t.Context()); err != nil {
		t.Fatal(err)
	}
	var got []schemas.EventType
	for e, err := range p.service.Events(t.Context(), "a", 0) {
		got = append(got, must(e, err).Type)
	}
	if len(got) != 1 || got[0] != schemas.EventCancelled {
		t.Errorf("events are %v", got)
	}
}

func TestAFollowerOfAnEndedTaskGetsWhatWasLeftInItsOutbox(t *testing.T) {
	p := unservedPublisher(t)
	mute := must(ledger.Open(t.Context(), jobstest.Client(p.stores.Redis), nil, unreachable{}))
	task, _, err := mute.Admit(t.Context(), ledger.Submission{Spec: schemas.Task{ID: "a", Image: "app"}.WithDefaults()})
	must(mute.Cancel(t.Context(), &must(task, err).Record))
	var got []schemas.EventType
	for e, err := range p.service.Events(t.Context(), "a", 0) {
		got = append(got, must(e, err).Type)
	}
	if len(got) != 2 || got[0] != schemas.EventQueued || got[1] != schemas.EventCancelled {
		t.Errorf("events are %v", got)
	}
}

func TestConnectionErrorsHoldNoPassword(t *testing.T) {
	stores := jobstest.Start(t)
	for _, change := range []func(*jobs.Config){
		func(c *jobs.Config) { c.RedisURL = "redis://user:hunter2@127.0.0.1:1" },
		func(c *jobs.Config) { c.RedisURL = "redis://user:hunter2@127.0.0.1:port" },
		func(c *jobs.Config) { c.NATSURL = "nats://user:hunter2@127.0.0.1:1" },
		func(c *jobs.Config) { c.NATSURL = "nats://user:hunter2@127.0.0.1:port" },
	} {
		cfg := stores.Config(t)
		change(&cfg)
		if _, err := jobs.Connect(t.Context(), cfg); err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "-url") {
			t.Errorf("got %v", err)
		}
	}
}

func TestABurstKeepsItsOrder(t *testing.T) {
	p := newPublisher(t)
	const tasks = 40
	for i := range tasks {
		for _, image := range []string{"first", "second"} {
			must(p.js.PublishAsync(schemas.SubmitSubject, fmt.Appendf(nil, "{id: t%d, image: %s}", i, image)))
		}
	}
	p.submit("[{id: last, image: app}, {image: app}]") // a list waits for all before it
	jobstest.Eventually(t, "all are admitted", func() bool { return len(must(p.backend.Ledger.Records(t.Context(), "last"))) == 1 })
	intake := must(p.backend.Queue.Intake(t.Context(), []string{"default"}, time.Hour))
	for i := range tasks {
		if got, id := p.claimNext(intake).Entry, fmt.Sprint("t", i); got.ID != id || got.VM.Image != "first" {
			t.Fatalf("the queue has %s with image %s, in place of the first %s", got.ID, got.VM.Image, id)
		}
	}
}

// claimNext plays a runner.
func (p *publisher) claimNext(intake *queue.Intake) (claim *ledger.Claim) {
	ctx := p.t.Context()
	jobstest.Eventually(p.t, "a task is offered", func() bool {
		for _, d := range must(intake.Next(ctx, 1)) {
			var err error
			claim, err = p.backend.Ledger.Claim(ctx, d.Ticket, ledger.Claimant{Token: ledger.NewToken(), Lease: time.Hour, Memory: int64(d.Spec.Memory), InTurn: true})
			if errors.Is(err, ledger.ErrNotOffered) {
				err = p.backend.TakeBack(ctx, d)
			}
			must(0, err)
		}
		return claim != nil
	})
	return claim
}
