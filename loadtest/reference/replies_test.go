package reference

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

type (
	description struct {
		Paths      map[string]map[string]operation
		Components struct{ Schemas map[string]*jsonschema.Schema }
	}
	operation struct {
		RequestBody *body
		Responses   map[string]*body
	}
	body struct {
		Content map[string]struct{ Schema *jsonschema.Schema }
	}
)

// auditor makes calls, and checks both sides of each against schemas/openapi.json.
type auditor struct {
	t   *testing.T
	url string
	description
	routes  *http.ServeMux
	pending map[string]bool // the operations whose JSON answer has yet to be seen
}

func newAuditor(t *testing.T, url string) *auditor {
	a := &auditor{t, url, load[description]("openapi.json"), http.NewServeMux(), map[string]bool{}}
	for path, methods := range a.Paths {
		for method, op := range methods {
			pattern := strings.ToUpper(method) + " " + strings.Replace(path, "{path}", "{path...}", 1)
			a.routes.Handle(pattern, http.NotFoundHandler())
			if ok := cmp.Or(op.Responses["200"], op.Responses["201"]); ok != nil && ok.Content["application/json"].Schema != nil {
				a.pending[pattern] = true
			}
		}
	}
	return a
}

// call sends "METHOD /path", and returns the answer's body.
func (a *auditor) call(route, sent string, status int) string {
	a.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	resp, err := http.DefaultClient.Do(must(http.NewRequestWithContext(rig.Context(a.t), method, a.url+path, strings.NewReader(sent))))
	check(err)
	defer func() { check(resp.Body.Close()) }()
	got := string(must(io.ReadAll(resp.Body)))
	if resp.StatusCode != status {
		a.t.Fatalf("%s: status %d, want %d: %s", route, resp.StatusCode, status, got)
	}

	_, pattern := a.routes.Handler(httptest.NewRequest(method, path, nil))
	op := a.Paths[strings.Replace(strings.TrimPrefix(pattern, method+" "), "...", "", 1)][strings.ToLower(method)]
	described := op.Responses[strconv.Itoa(status)]
	if status >= http.StatusBadRequest {
		described = op.Responses["default"]
	} else if delete(a.pending, pattern); strings.HasPrefix(sent, "{") {
		a.check("the request "+route, op.RequestBody, "application/json", sent)
	}
	kind, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	a.check("the answer to "+route, described, kind, got)
	return got
}

func (a *auditor) check(what string, described *body, kind, text string) {
	a.t.Helper()
	if described == nil || text != "" && described.Content[kind].Schema == nil {
		a.t.Fatalf("%s, of type %s, is not described", what, kind)
	}
	for _, document := range documents(kind, text) {
		schema := &jsonschema.Schema{AllOf: []*jsonschema.Schema{described.Content[kind].Schema}, Defs: a.Components.Schemas}
		validate(a.t, what, schema, []byte(document))
	}
}

// documents finds the JSON in a body of this media type.
func documents(kind, text string) (found []string) {
	if strings.HasSuffix(kind, "json") {
		return []string{text}
	}
	for line := range strings.Lines(text) {
		if data, isEvent := strings.CutPrefix(line, "data: "); isEvent || kind == "application/jsonl" {
			found = append(found, data)
		}
	}
	return found
}

func (p product) testReplies(t *testing.T) {
	a := newAuditor(t, p.URL)
	a.call("GET /healthz", "", 200)
	a.call("GET /readyz", "", 200)
	a.call("GET /v1/runners", "", 200)
	a.call("GET /v1/whoami", "", 200)
	a.call("POST /v1/blobs", "content", 201)
	a.tasks(p.image)
	a.sandboxes()
	a.secrets()
	a.schedules()
	for pattern := range a.pending {
		t.Errorf("%s is described, but this test does not call it", pattern)
	}
}

// eventful has an event of each type that a running task can have, but for those of testSnapshots.
const eventful = `rekindle progress 1 2 half; [ $REKINDLE_ATTEMPT = 2 ] && echo again && exec rekindle result '[1]'
	ln -s there link; rekindle checkpoint state; sleep 0.3; dd if=/dev/zero of=/dev/null bs=64M; exit 3`

func (a *auditor) tasks(image string) {
	task := `{"id": "eventful", "image": "` + image + `", "command": ` + strconv.Quote(eventful) +
		`, "memory": "32MiB", "max_memory": "32MiB", "on_oom": "process", "retry_on_exit": [3], "network": "none", "files": {"f": "text"}, "input": {"n": 1}}`
	a.call("POST /v1/tasks", task, 201)
	a.call("GET /v1/tasks/eventful/events", "", 200)
	a.call("POST /v1/tasks", "["+task+"]", 200)
	for _, rest := range []string{"/traffic", "/logs", "/logs?format=jsonl", "/state", "/files/workspace", "/files/workspace/f", "/files/workspace?format=tar"} {
		a.call("GET /v1/tasks/eventful"+rest, "", 200)
	}
	rig.Contains(a.t, a.call("GET /v1/tasks/eventful/memory", "", 200), `{"attempt":1,"time":`)
	rig.Contains(a.t, a.call("GET /v1/tasks/eventful/history", "", 200), `"type":"started"`)
	validate(a.t, "a status", load[*jsonschema.Schema]("status.schema.json"), []byte(a.call("GET /status/eventful", "", 200)))

	a.call("POST /v1/tasks", `{"id": "idle", "image": "oci:/no/such/image", "queue": "unserved"}`, 201)
	a.call("GET /v1/tasks/idle", "", 200)
	a.call("DELETE /v1/tasks/idle", "", 409)
	a.call("POST /v1/tasks/idle/signals/go", `{"approved": true}`, 200)
	a.call("POST /v1/tasks", `{"id": "next", "image": "alpine", "after": ["idle"], "priority": -1, "start_at": "2030-01-31T09:00:00Z",
		"concurrency": {"key": "k"}, "files": {"f": {"task": "eventful", "path": "f"}}}`, 201)
	a.call("POST /v1/tasks/idle/cancel", "", 200)
	a.call("POST /v1/tasks/idle/retry", `{"memory": "1GiB", "env": {"A": "1"}}`, 200)
	a.call("POST /v1/tasks", `{"id": "stopped", "image": "`+image+`", "command": "sleep 600", "memory": "32MiB", "stop_grace_period": "0s"}`, 201)
	rig.Eventually(a.t, "it runs", func() bool { return strings.Contains(a.call("GET /v1/tasks/stopped", "", 200), `"state":"running"`) })
	rig.Contains(a.t, a.call("POST /v1/tasks/stopped/cancel", "", 200), `"cancelling":true`)
	a.call("GET /v1/tasks/stopped/events", "", 200)
	a.call("POST /v1/tasks", `{"id": "doomed", "image": "oci:/no/such/image"}`, 201)
	a.call("GET /v1/tasks/doomed/events", "", 200)
	a.call("GET /v1/tasks", "", 200)
	a.call("GET /v1/tasks?state=retrying", "", 200)
	a.call("GET /v1/tasks?limit=0", "", 422)
	a.call("POST /v1/tasks", `{"memroy": 1}`, 422)
}

// testSnapshots plays the runner, since the quickest driver has no snapshots, and may miss a short need for memory.
func testSnapshots(t *testing.T) {
	server := apitest.Start(t)
	a := newAuditor(t, server.URL)
	a.call("POST /v1/tasks", `{"id": "a", "image": "alpine", "snapshot_every": "10s"}`, 201)
	first := server.Claim(t, "a")
	first.Grow(schemas.GiB)
	first.Snapshot()
	first.Write(schemas.Stdout, "one")
	first.End(schemas.OutcomeLost, -1, "its runner died")
	second := server.Claim(t, "a")
	second.Repeat(3)
	second.Write(schemas.Stdout, "one")
	second.Snapshot()
	second.End(schemas.OutcomeSuspended, -1, "no room")
	third := server.Claim(t, "a")
	third.FallBack("is damaged")
	third.Suspend(schemas.Wait{Signal: "go"})
	rig.Contains(t, a.call("GET /v1/tasks/a", "", 200), `"state":"waiting"`, `"waits_for":[{"signal":"go"}]`)
	a.call("POST /v1/tasks/a/signals/go", "", 200)
	server.Claim(t, "a").Succeed("")

	rig.Contains(t, a.call("GET /v1/tasks/a", "", 200), `"snapshot":{"seq":3,`, `"began_with":"snapshot","snapshot":1,`, `"fallback":"snapshot 2 is damaged"`)
	rig.Contains(t, a.call("GET /v1/tasks/a/logs?format=jsonl", "", 200), `"repeats":3`)
	rig.Contains(t, a.call("GET /v1/tasks/a/logs", "", 200), "one\n[rekindle: back at a snapshot, so what follows may repeat the last 3 bytes]\none")
	events := a.call("GET /v1/tasks/a/events", "", 200)
	rig.Contains(t, events, `"type":"grew"`, `"type":"snapshot"`, `"type":"waiting"`)
	for _, event := range documents("text/event-stream", events) {
		checkDocumented(t, []byte(event))
	}
}

func (a *auditor) sandboxes() {
	const box, spec = "/v1/sandboxes/box", `{"id": "box", "from_task": "eventful", "command": "sleep 1000", "idle_timeout": "1h"}`
	validate(a.t, "a sandbox's spec", load[*jsonschema.Schema]("sandbox-spec.schema.json"), []byte(spec))
	a.call("GET /v1/sandboxes", "", 200)
	validate(a.t, "a sandbox", load[*jsonschema.Schema]("sandbox.schema.json"), []byte(a.call("POST /v1/sandboxes", spec, 201)))
	a.call("PATCH "+box, `{"tags": {"kept": "1", "gone": null}}`, 200)
	a.call("POST "+box+"/sleep", "", 200)
	a.call("POST "+box+"/wake", "", 200)
	a.call("POST "+box+"/exec", `{"command": "echo out; echo err >&2; exit 3"}`, 200)
	a.call("POST "+box+"/processes", `{"command": ["no-such-program"]}`, 422)
	a.call("POST "+box+"/processes", `{"command": ["true"], "terminal": {"rows": 24, "cols": 80}}`, 201)
	a.call("PUT "+box+"/files/workspace/new", "content", 204)
	a.call("PATCH "+box+"/files/workspace/new", `{"old_text": "con", "new_text": "in"}`, 200)
	for _, path := range []string{"/v1/sandboxes", box, box + "/traffic", box + "/processes", box + "/processes/service", box + "/files/workspace"} {
		a.call("GET "+path, "", 200)
	}
	a.call("POST "+box+"/ports/8080/link", "", 200)
	a.call("POST "+box+"/fork", `{"id": "copy"}`, 201)
	a.call("PUT /v1/images/kept", `{"sandbox": "box"}`, 200)
	a.call("GET /v1/images", "", 200)
	a.call("GET /v1/images/kept", "", 200)
	a.call("DELETE /v1/images/kept", "", 204)
	a.call("DELETE /v1/sandboxes/copy", "", 204)
	a.call("POST "+box+"/processes/service/signal", `{"signal": "KILL"}`, 204)
	a.call("DELETE "+box, "", 204)
	a.call("GET "+box, "", 404)
}

func (a *auditor) secrets() {
	a.call("PUT /v1/secrets/KEY", `{"value": "sk-0123456789", "hosts": ["api.example.com"]}`, 200)
	a.call("GET /v1/secrets", "", 200)
	a.call("GET /v1/secrets/KEY", "", 200)
	a.call("POST /v1/rekey", "", 200)
	a.call("DELETE /v1/secrets/KEY", "", 204)
}

func (a *auditor) schedules() {
	const yearly = "/v1/schedules/yearly"
	a.call("PUT "+yearly, `{"cron": "@yearly", "timezone": "Europe/Berlin", "task": {"image": "oci:/no/such/image", "queue": "unserved"}}`, 200)
	a.call("POST "+yearly+"/pause", "", 200)
	a.call("POST "+yearly+"/run", "", 201)
	a.call("POST "+yearly+"/run", "", 409)
	a.call("POST "+yearly+"/resume", "", 200)
	a.call("GET "+yearly, "", 200)
	a.call("GET /v1/schedules", "", 200)
	a.call("DELETE "+yearly, "", 204)
	a.call("GET /v1/webhook-secret", "", 200)
}
