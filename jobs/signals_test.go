package jobs_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestWhatIsPublishedMayNameTheTaskJustBefore(t *testing.T) {
	p := newPublisher(t)
	p.serve() // two servers share the messages
	ctx := t.Context()
	for _, m := range [][2]string{
		{schemas.SubmitSubject, "{id: a, image: app}"}, {schemas.SignalSubject("a", "go"), `{"n": 1}`}, {schemas.SubmitSubject, "{id: b, image: app, after: a}"},
	} {
		must(p.js.PublishAsync(m[0], []byte(m[1])))
	}
	claim := p.claimNext(must(p.backend.Queue.Intake(ctx, []string{"default"}, time.Hour)))
	jobstest.Eventually(t, "both have arrived", func() bool {
		b, _ := p.service.Status(ctx, "b")
		return len(b.WaitsFor) == 1 && string(must(claim.Signal(ctx, "go", 0))) == `{"n":1}`
	})

	for range 2 {
		must(p.service.Signal(ctx, "a", "go", "one key", []byte("\ufeff2\r\n")))
	}
	if second, third := must(claim.Signal(ctx, "go", 1)), must(claim.Signal(ctx, "go", 2)); string(second) != "2" || third != nil {
		t.Errorf("a repeated call gave %s and %s", second, third)
	}
}

func TestPublishedSignalsKeepTheirOrderAcrossServers(t *testing.T) {
	p := newPublisher(t)
	p.serve()
	ctx := t.Context()
	p.submit("{id: a, image: app}")
	claim := p.claimNext(must(p.backend.Queue.Intake(ctx, []string{"default"}, time.Hour)))
	const signals = 80 // more than one server takes at once
	for i := range signals {
		must(p.js.PublishAsync(schemas.SignalSubject("a", "go"), []byte(strconv.Itoa(i))))
	}
	jobstest.Eventually(t, "all have arrived", func() bool { return must(claim.Signal(ctx, "go", signals-1)) != nil })
	for i := range signals {
		if got := string(must(claim.Signal(ctx, "go", i))); got != strconv.Itoa(i) {
			t.Fatalf("signal %d is %s", i, got)
		}
	}
}

func TestASignalThatCannotBeTakenIsRejected(t *testing.T) {
	p := newPublisher(t)
	p.hear("rekindle.progress.a", "queued", p.submit("{id: a, image: app}"))
	for id, want := range map[string]string{"a": "a signal is JSON", "nobody": "no such task"} {
		sent := must(p.js.Publish(t.Context(), schemas.SignalSubject(id, "go"), []byte(map[string]string{"a": "yes"}[id])))
		if got := p.hear(schemas.RejectedSubject, "rejected", sent.Sequence).Message; !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnOlderStreamTakesSignalsOnceItsServersAreGone(t *testing.T) {
	p := unservedPublisher(t)
	ctx := t.Context()
	older := must(p.js.Stream(ctx, "REKINDLE_SUBMIT")).CachedInfo().Config
	older.Subjects = []string{schemas.SubmitSubject}
	must(p.js.UpdateStream(ctx, older))
	resized := p.stores.Config(t)
	resized.Streams.Storage /= 2
	jobstest.Connect(t, resized)
	takesSignals := func() bool {
		_, err := p.js.StreamNameBySubject(ctx, schemas.SignalSubject("a", "go"))
		return err == nil
	}
	if takesSignals() {
		t.Error("an older server would take a signal for a task")
	}
	p.serve()
	jobstest.Eventually(t, "the stream has the subject", takesSignals)
}
