package api_test

import (
	"fmt"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestHistory(t *testing.T) {
	server, p := start(t)
	after := func(cursor uint64) jobs.History {
		return decode[jobs.History](p.do(t, fmt.Sprint("GET /v1/tasks/a/history?cursor=", cursor), "").want(200))
	}
	p.do(t, "GET /v1/tasks/a/history", "").wantProblem(404, `"a"`)
	p.do(t, "POST /v1/tasks", "{id: a, image: alpine}").want(201)
	jobstest.Eventually(t, "the first event is stored", func() bool { return len(after(0).Events) == 1 })
	queued := after(0)
	if idle := after(queued.Cursor); len(idle.Events) != 0 || idle.Cursor != queued.Cursor || idle.More {
		t.Errorf("with nothing new, the page is %+v", idle)
	}

	// The first is of an earlier task with this id.
	for i := range int64(1002) {
		event := schemas.Event{Task: "a", Incarnation: queued.Events[0].Incarnation, Seq: 1 + i, Type: schemas.EventProgress}
		if i == 0 {
			event.Incarnation = "earlier"
		}
		if err := server.Backend.Queue.PublishEvent(t.Context(), event); err != nil {
			t.Fatal(err)
		}
	}
	full := after(queued.Cursor)
	rest := after(full.Cursor)
	if len(full.Events) != 1000 || full.Events[0].Seq != 2 || !full.More || len(rest.Events) != 1 || rest.Events[0].Seq != 1002 || rest.More {
		t.Errorf("a page of %d events (more: %t), and then %+v", len(full.Events), full.More, rest)
	}
}
