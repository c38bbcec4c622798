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
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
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

func TestLogsSayWhatIsLost(t *testing.T) {
	server, p := start(t)
	p.do(t, "POST /v1/tasks", "{id: a, image: alpine}").want(201)
	first := server.Claim(t, "a")
	first.Lose(100)
	first.Write(schemas.Stdout, "one")
	first.Lose(20)
	first.End(schemas.OutcomeOOM, 137, "out of memory")
	second := server.Claim(t, "a")
	second.Write(schemas.Stdout, "two")
	second.End(schemas.OutcomeOOM, 137, "out of memory")
	third := server.Claim(t, "a")
	third.Lose(3)
	third.Succeed("")

	for query, want := range map[string]string{
		"":                   `100 "one",20 "two",3 "",`,
		"attempt=1":          `100 "one",20 "",`,
		"attempt=2":          `0 "two",`,
		"attempt=3":          `3 "",`,
		"after=1":            `20 "two",3 "",`,
		"after=2&offset=126": `3 "",`,
		"after=2&offset=129": ``,
	} {
		got := ""
		for line := range strings.Lines(p.do(t, "GET /v1/tasks/a/logs?format=jsonl&"+query, "").want(200).body) {
			piece := decode[schemas.Output](response{t: t, body: line})
			got += fmt.Sprintf("%d %q,", piece.Lost, piece.Data)
		}
		if got != want {
			t.Errorf("%q gave %s, want %s", query, got, want)
		}
	}

	const text = "\n[rekindle: 100 bytes of output are no longer kept]\none\n[rekindle: 20 bytes of output are no longer kept]\n"
	p.do(t, "GET /v1/tasks/a/logs?attempt=1&partial=true", "").wantBody(200, text)
	_, body := p.open(t, "GET /v1/tasks/a/logs?attempt=1", "")
	if got, err := io.ReadAll(body); string(got) != text || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("as text: %q, %v", got, err)
	}
}

// NATS allows a stream 1,000 consumers by default.
func TestOverAThousandFollowers(t *testing.T) {
	const followers, tasks = 1200, 60
	server, p := start(t)
	for i := range tasks {
		p.do(t, "POST /v1/tasks", fmt.Sprintf("{id: t%d, image: alpine}", i)).want(201)
	}
	streams := make([]io.Reader, followers)
	for i := range streams {
		task := i % tasks * (i / tasks % 2) // half of them follow the same task
		var head response
		head, streams[i] = p.open(t, fmt.Sprintf("GET /v1/tasks/t%d/events", task), "")
		head.want(200)
	}
	for i := range tasks {
		server.Claim(t, fmt.Sprint("t", i)).Succeed("")
	}
	for i, stream := range streams {
		body, err := io.ReadAll(stream)
		if got := frame.ReplaceAllString(strings.ReplaceAll(string(body), ": keep-alive\n\n", ""), "$2 "); got != "queued started succeeded " || err != nil {
			t.Fatalf("follower %d got %q, %v", i, got, err)
		}
	}
}

func TestAFollowerPastItsOwnersShareIsRefused(t *testing.T) {
	server, _ := start(t)
	p := peer{url: apitest.Serve(t, api.New(server.Service, api.Config{Tokens: apitest.Tokens(t), MaxFollowers: 20}))}
	alice, bob := p.with("Authorization", "Bearer "+apitest.AliceToken), p.with("Authorization", "Bearer "+apitest.BobToken)
	alice.do(t, "POST /v1/tasks", "{id: a, image: alpine}").want(201)
	bob.do(t, "POST /v1/tasks", "{id: b, image: alpine}").want(201)
	for range 18 {
		head, _ := alice.open(t, "GET /v1/tasks/a/events", "")
		head.want(200)
	}
	alice.do(t, "GET /v1/tasks/a/events", "").wantProblem(429, "has 18 on this server, whose limit of 20")
	alice.do(t, "GET /v1/tasks/a/logs?follow=true", "").wantProblem(429, "too many followers")
	head, _ := bob.open(t, "GET /v1/tasks/b/events", "")
	head.want(200)

	alice.do(t, "POST /v1/tasks/a/cancel", "").want(200)
	jobstest.Eventually(t, "the places are free again", func() bool { return alice.do(t, "GET /v1/tasks/a/events", "").status == 200 })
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

func TestAQuietLogHasKeepAlivesOnlyOnRequest(t *testing.T) {
	server, p := start(t)
	p.do(t, "POST /v1/tasks", "{id: a, image: alpine}").want(201)
	const route = "GET /v1/tasks/a/logs?follow=true&format=jsonl"
	_, plain := p.open(t, route, "")
	_, kept := p.with("Rekindle-Keep-Alive", "true").open(t, route, "")
	if line, err := bufio.NewReader(kept).ReadString('\n'); line != "\n" {
		t.Errorf("got %q, %v", line, err)
	}
	server.Claim(t, "a").Write(schemas.Stdout, "hi")
	if line, err := bufio.NewReader(plain).ReadString('\n'); !strings.Contains(line, "aGk=") {
		t.Errorf("without the header, the first line is %q, %v", line, err)
	}
}
