package jobs_test

import (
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
