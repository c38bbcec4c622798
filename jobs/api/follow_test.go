package api_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/schemas"
)

var frame = regexp.MustCompile(`id: (\d+)\ndata: \{.*"type":"(\w+)".*\}\n\n`)

func TestEvents(t *testing.T) {
	server, p := start(t)
	p.do(t, "GET /v1/tasks/a/events", "").wantProblem(404, `"a"`)
	p.do(t, "POST /v1/tasks", "{id: a, image: alpine}").want(201)

	head, live := p.with("Last-Event-ID", "1").open(t, "GET /v1/tasks/a/events", "")
	head.want(200).wantHeader("Content-Type", "text/event-stream")
	attempt := server.Claim(t, "a")
	lines := bufio.NewReader(live)
	if line, err := lines.ReadString('\n'); line != "id: 2\n" {
		t.Fatalf("while the task runs, read %q, %v", line, err)
	}
	attempt.Progress(1, 2, "two\n\ndata: lines")
	attempt.Succeed("")
	if rest, err := io.ReadAll(lines); err != nil || !strings.Contains(string(rest), `"succeeded"`) {
		t.Errorf("read %q, %v", rest, err)
	}

	for after, want := range map[string]string{"": "1 queued,2 started,3 progress,4 succeeded,", "3": "4 succeeded,"} {
		body := p.with("Last-Event-ID", after).do(t, "GET /v1/tasks/a/events", "").want(200).body
		if got := frame.ReplaceAllString(body, "$1 $2,"); got != want {
			t.Errorf("after %q: %q, want %q", after, got, want)
		}
	}
	p.with("Last-Event-ID", "4").do(t, "GET /v1/tasks/a/events", "").wantBody(204, "")
	p.with("Last-Event-ID", "x").do(t, "GET /v1/tasks/a/events", "").wantProblem(422, "Last-Event-ID")
}

func TestLogs(t *testing.T) {
	server, p := start(t)
	p.do(t, "POST /v1/tasks", "{id: a, image: alpine}").want(201)
	p.do(t, "GET /v1/tasks/a/logs", "").wantBody(200, "")
	_, live := p.open(t, "GET /v1/tasks/a/logs?follow=true", "")

	first := server.Claim(t, "a")
	first.Write(schemas.Stdout, "<html>\xff\n")
	first.End(schemas.OutcomeOOM, 137, "out of memory")
	second := server.Claim(t, "a")
	second.Write(schemas.Stderr, "again\n")
	second.Succeed("")

	const all = "<html>\xff\nagain\n"
	if got, err := io.ReadAll(live); string(got) != all || err != nil {
		t.Errorf("followed %q, %v", got, err)
	}
	p.do(t, "GET /v1/tasks/a/logs", "").wantBody(200, all).wantHeader("Content-Type", "text/plain").wantHeader("X-Content-Type-Options", "nosniff")
	p.do(t, "GET /v1/tasks/a/logs?attempt=2", "").wantBody(200, "again\n")
	p.do(t, "GET /v1/tasks/a/logs?attempt=3&follow=true", "").wantProblem(404, "no attempt 3")

	var piece schemas.Output
	line, _, _ := strings.Cut(p.do(t, "GET /v1/tasks/a/logs?format=jsonl", "").want(200).body, "\n")
	if err := json.Unmarshal([]byte(line), &piece); err != nil || string(piece.Data) != "<html>\xff\n" {
		t.Fatalf("first piece %s: %v", line, err)
	}
	rest := decode[schemas.Output](p.do(t, fmt.Sprintf("GET /v1/tasks/a/logs?format=jsonl&after=%d", piece.Cursor), "").want(200))
	if rest.Stream != schemas.Stderr || rest.Attempt != 2 {
		t.Errorf("resumed with %+v", rest)
	}
}

func TestStoppingServerCutsItsStreams(t *testing.T) {
	server, p := start(t)
	p.do(t, "POST /v1/tasks", "{id: a, image: alpine}").want(201)
	for _, path := range []string{"events", "logs?follow=true"} {
		running, stop := context.WithCancel(t.Context())
		handler := api.New(server.Service, api.Config{})
		stopping := peer{url: apitest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handler.ServeHTTP(w, r.WithContext(running))
		}))}
		_, live := stopping.open(t, "GET /v1/tasks/a/"+path, "")
		stop()
		if _, err := io.ReadAll(live); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s ended with %v, as if the task had", path, err)
		}
	}
}
