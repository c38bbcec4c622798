package api_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

func addRunner(t *testing.T, server *apitest.Server, queue string, free schemas.Size) {
	t.Helper()
	runner := schemas.Runner{Name: queue, Queues: []string{queue}, MemoryBytes: int64(4 * schemas.GiB), FreeMemoryBytes: int64(free), MaxVMs: 8}
	if err := server.Backend.Ledger.ReportRunner(t.Context(), runner, time.Hour); err != nil {
		t.Fatal(err)
	}
}

func TestAdvice(t *testing.T) {
	server, p := start(t)
	addRunner(t, server, "default", schemas.GiB)
	end := func(outcome schemas.Outcome) func(*apitest.Attempt) {
		return func(a *apitest.Attempt) { a.End(outcome, 1, "why") }
	}
	failToStart := func(field string) func(*apitest.Attempt) {
		return func(a *apitest.Attempt) { a.FailToStart(field, "why") }
	}
	for _, c := range []struct {
		id, spec string
		run      func(*apitest.Attempt)
		message  string
		advice   []string
	}{
		{"huge", "memory: 900GiB", nil, "needs 900 GiB; the largest runner on queue default has 4 GiB", []string{"at most 4 GiB", `"action":"retry","fields":["memory"]`}},
		{"astray", "queue: gpu", nil, "no runner serves queue gpu", []string{`"fields":["queue"],"suggested":{"queue":"default"}`}},
		{"crowded", "memory: 2GiB", nil, "it needs 2 GiB, and the most that a runner has free is 1 GiB", []string{`"action":"runners"`}},
		{"later", "start_at: '2100-01-01T00:00:00Z'", nil, "until 2100", []string{"without start_at"}},
		{"second", "after: [huge]", nil, "for task huge", []string{`"action":"open","task":"huge"`}},
		{"misspelt", "", failToStart("image"), "why", []string{`"action":"retry","fields":["image"]`}},
		{"missing", "", failToStart("command"), "why", []string{`"fields":["command","image"]`}},
		{"locked", "secrets: [KEY]", failToStart("secrets"), "why", []string{`"action":"secret","secret":"KEY"`}},
		{"slow", "timeout: 1m", end(schemas.OutcomeTimeout), "why", []string{`"suggested":{"timeout":"2m"}`}},
		{"quiet", "retries: 0, stall_timeout: 5s", end(schemas.OutcomeStalled), "why", []string{`"suggested":{"stall_timeout":"10s"}`}},
		{"hungry", "retries: 0, max_memory: 512MiB", end(schemas.OutcomeOOM), "why", []string{`"suggested":{"max_memory":"1GiB"}`}},
		{"growing", "", end(schemas.OutcomeOOM), "starting over with 1 GiB", []string{"restarts by itself", "at least 1 GiB"}},
		{"broken", "", end(schemas.OutcomeExit), "why", []string{"Its output", "from the beginning", `"action":"retry"`}},
		{"asking", "", func(a *apitest.Attempt) { a.Suspend(schemas.Wait{Signal: "go"}) }, "for signal go", []string{`"action":"signal","signal":"go"`}},
		{"full", "", func(a *apitest.Attempt) { a.SetMessage(ledger.WaitsForStorage + "save") }, "waiting for room", []string{"no longer needed"}},
	} {
		t.Run(c.id, func(t *testing.T) {
			p.do(t, "POST /v1/tasks", fmt.Sprintf("{id: %s, image: alpine, %s}", c.id, c.spec)).want(201)
			if c.run != nil {
				c.run(server.Claim(t, c.id))
			}
			status := p.do(t, "GET /v1/tasks/"+c.id, "").want(200, append(c.advice, c.message)...)
			if suggested := decode[schemas.Status](status).Advice.Suggested; c.run != nil || suggested.Queue != "" {
				if body, _ := json.Marshal(suggested); string(body) != "{}" {
					p.do(t, "POST /v1/tasks/"+c.id+"/retry", string(body)).want(200, `"state":"queued"`)
				}
			}
		})
	}
}

func TestCorrect(t *testing.T) {
	server, p := start(t)
	addRunner(t, server, "default", 4*schemas.GiB)
	ctx, backend := t.Context(), server.Backend

	const submitted = "{id: a, image: alpine, queue: gpu, memory: 900GiB}"
	p.do(t, "POST /v1/tasks", submitted).want(201)
	before, err := backend.Ledger.Get(ctx, "a")
	if err != nil {
		t.Fatal(err)
	}
	p.do(t, "POST /v1/tasks/a/retry", "").wantProblem(409, "change nothing")
	p.do(t, "POST /v1/tasks/a/retry", "queue: a.b").want(422, `"field":"queue"`)
	p.do(t, "POST /v1/tasks/a/retry", "{queue: default, memory: 1GiB, command: ls}").
		want(200, `"message":""`, `"memory":"1GiB","max_memory":"4GiB"`, `"command":["/bin/sh","-c","ls"]`)
	p.do(t, "POST /v1/tasks", submitted).want(200, `"queue":"default"`)

	if queues, _, err := backend.Ledger.Lines(ctx, "", 10); err != nil || !slices.Equal(queues, []string{"default"}) {
		t.Errorf("the lines are %q, %v", queues, err)
	}
	if has, err := backend.Queue.Has(ctx, &before.Record); has || err != nil {
		t.Errorf("the message for the old queue: present %v, error %v", has, err)
	}
	attempt := server.Claim(t, "a")
	p.do(t, "POST /v1/tasks/a/retry", "memory: 2GiB").wantProblem(409, "cancel it first")
	attempt.Snapshot()
	attempt.End(schemas.OutcomeDrained, -1, "its runner was stopped")
	p.do(t, "POST /v1/tasks/a/retry", "memory: 2GiB").wantProblem(409, "lose its snapshot")
	server.Claim(t, "a").Succeed("")
	p.do(t, "GET /v1/tasks/a/events", "").want(200, `"type":"queued","message":"corrected"`, `"memory_bytes":1073741824`)
}

func TestMemoryOfARetry(t *testing.T) {
	server, p := start(t)
	for id, c := range map[string]struct {
		overrides string
		want      schemas.Size
	}{
		"unchanged": {"", 128},
		"first":     {"memory: 64MiB", 64},
		"between":   {"memory: 96MiB", 96},
		"higher":    {"max_memory: 200MiB", 200},
		"highest":   {"max_memory: 1GiB", 256},
		"lower":     {"max_memory: 100MiB", 100},
	} {
		p.do(t, "POST /v1/tasks", "{image: alpine, memory: 64MiB, max_memory: 128MiB, retries: 0, id: "+id+"}").want(201)
		attempt := server.Claim(t, id)
		attempt.Grow(128 * schemas.MiB)
		attempt.End(schemas.OutcomeOOM, 137, "ran out of memory")
		p.do(t, "GET /v1/tasks/"+id, "").want(200, `"next_memory_bytes":134217728,"wanted_memory_bytes":268435456`)
		p.do(t, "POST /v1/tasks/"+id+"/retry", c.overrides).want(200, fmt.Sprintf(`"next_memory_bytes":%d`, c.want*schemas.MiB))
		server.Claim(t, id)
		if got := decode[schemas.Status](p.do(t, "GET /v1/tasks/"+id, "")).Attempts[1].MemoryBytes; got != int64(c.want*schemas.MiB) {
			t.Errorf("a retry with %q began with %s, want %d MiB", c.overrides, schemas.Size(got), c.want)
		}
	}
}

func TestCancelling(t *testing.T) {
	server, p := start(t)
	p.do(t, "POST /v1/tasks", "{id: a, image: alpine, stop_grace_period: 45s}").want(201)
	attempt := server.Claim(t, "a")
	const message = `"message":"being cancelled: it gets SIGTERM, and SIGKILL if it is still running 45s later"`
	p.do(t, "POST /v1/tasks/a/cancel", "").want(200, `"state":"running"`, `"cancelling":true`, message)
	attempt.SetMessage("pulling")
	p.do(t, "GET /v1/tasks/a", "").want(200, `"cancelling":true`, message)
	attempt.End(schemas.OutcomeCancelled, 137, "cancelled")
	if status := decode[schemas.Status](p.do(t, "GET /v1/tasks/a", "")); status.Cancelling || status.State != schemas.StateCancelled {
		t.Errorf("it ended as %+v", status)
	}
	p.do(t, "GET /v1/tasks/a/events", "").want(200, `"type":"cancelling",`+message)
}

func TestWhoami(t *testing.T) {
	server, open := start(t)
	open.do(t, "GET /v1/whoami", "").want(200, `"owner":"","admin":true,"token":false`)
	p := peer{url: apitest.Serve(t, api.New(server.Service, api.Config{Tokens: apitest.Tokens(t)}))}
	p.do(t, "GET /v1/whoami", "").wantProblem(401, "needs a token")
	p.with("Authorization", "Bearer "+apitest.AliceToken).do(t, "GET /v1/whoami", "").want(200, `"owner":"alice","admin":false,"token":true`)
	p.with("Authorization", "Bearer "+apitest.AdminToken).do(t, "GET /v1/whoami", "").want(200, `"owner":"","admin":true,"token":true`)
}
