package mcp

import (
	"encoding/json"
	"regexp"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestWorkflows(t *testing.T) {
	server := apitest.Start(t)
	want := connect(t, server.URL)

	want("submit_task", `{"id": "plan", "image": "alpine", "priority": 3, "concurrency": {"key": "k"}, "webhook": "https://hooks.invalid"}`, "state: queued")
	planner := server.Claim(t, "plan")
	a, b := planner.Spawn("a", "{}"), planner.Spawn("b", "{}")
	planner.Suspend(schemas.Wait{Tasks: []string{a, b}}, schemas.Wait{Signal: "go"})
	want("task_status", `{"task": "plan"}`, "state: waiting.*\nwaits for tasks "+a+", "+b+"\nwaits for signal go\n")
	want("task_status", `{"task": "`+a+`"}`, "parent: plan")
	want("list_tasks", `{"parent": "plan"}`, "^"+b+": queued, child of plan[^\n]*\n"+a+": [^\n]*$")
	want("list_tasks", `{"state": "waiting"}`, "^plan: waiting; waiting for task[^\n]*$")
	want("submit_task", `{"image": "alpine", "files": {"in": {"task": "plan", "path": "out"}}}`, "waits for task plan")
	want("submit_task", `{"image": "alpine", "start_at": "2100-01-01T01:00:00+01:00"}`, "waits until 2100-01-01T00:00:00Z")

	for _, value := range []string{`, "value": {"n": 1180591620717411303425}`, `, "value": "yes"`, `, "value": null`, ""} {
		want("signal_task", `{"task": "plan", "name": "go"`+value+`}`, "^task: plan")
	}
	planner = server.Claim(t, "plan")
	planner.Succeed(planner.Signals("go"))
	want("wait_task", `{"task": "plan"}`, `webhook: pending\nresult: \[{"n":1180591620717411303425},"yes",null,null\]`)
	want("signal_task", `{"task": "plan", "name": "go"}`, "^error: .*has ended")

	want("set_schedule", `{"schedule": "s", "cron": "@yearly", "timezone": "Europe/Berlin", "task": {"image": "alpine"}}`, `^s: "@yearly" in Europe/Berlin, next at 2`)
	want("control_schedule", `{"schedule": "s", "action": "pause"}`, "paused")
	want("control_schedule", `{"schedule": "s", "action": "run"}`, "^task: s-")
	want("control_schedule", `{"schedule": "s", "action": "resume"}`, "next at")
	want("list_schedules", `{}`, "^s: .*last task s-")
	want("list_tasks", `{"tags": {"schedule": "s"}}`, "^s-[^\n]*$")
	want("control_schedule", `{"schedule": "s", "action": "delete"}`, "^deleted s")
	want("list_schedules", `{}`, "no schedules")

	want("submit_task", `{"id": "keyed", "image": "alpine", "secrets": ["KEY"]}`, "^task: keyed")
	for fields, answer := range map[string]string{
		`"files": {"a": {"from": "workflows_test.go"}}`:                      "^error: .*must be a string",
		`"files": {"a": {"task": "keyed", "path": "a"}}`:                     "^error: .*its secret KEY",
		`"files": {"a": {"task": "keyed", "path": "a"}}, "secrets": ["KEY"]`: "^(task|s): ",
	} {
		task := `{"image": "alpine", ` + fields + `}`
		want("submit_task", task, answer)
		want("set_schedule", `{"schedule": "s", "cron": "@yearly", "task": `+task+`}`, answer)
	}
}

// connect returns a function that calls a tool, and matches its answer against a pattern.
func connect(t *testing.T, url string) func(tool, args, pattern string) {
	c, err := client.New(url)
	if err != nil {
		t.Fatal(err)
	}
	near, far := sdk.NewInMemoryTransports()
	if _, err := newServer(c, "test").Connect(t.Context(), far, nil); err != nil {
		t.Fatal(err)
	}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), near, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { discard(session) })
	return func(tool, args, pattern string) {
		t.Helper()
		result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(args)})
		if err != nil {
			t.Fatal(err)
		}
		got := result.Content[0].(*sdk.TextContent).Text
		if result.IsError {
			got = "error: " + got
		}
		if !regexp.MustCompile("(?s)" + pattern).MatchString(got) {
			t.Fatalf("%s %s answers %q, want a match of %q", tool, args, got, pattern)
		}
	}
}
