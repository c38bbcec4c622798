package runner_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/runner"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestAPeekNeitherKeepsASandboxAwakeNorWakesIt(t *testing.T) {
	f := newSandboxFleet(t)
	f.runner(runner.Config{Name: "first"})
	url := apitest.Serve(t, api.New(f.Service, api.Config{}))
	peek := func() string {
		resp, err := http.DefaultClient.Do(must(http.NewRequestWithContext(f.ctx, http.MethodGet, url+"/v1/sandboxes/a/processes?peek=true", nil)))
		check(err)
		defer func() { check(resp.Body.Close()) }()
		body := string(must(io.ReadAll(resp.Body)))
		if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusConflict {
			t.Fatalf("%s: %s", resp.Status, body)
		}
		return body
	}
	must(f.create(schemas.SandboxSpec{ID: "a"}))
	if body := peek(); !strings.Contains(body, `"processes":[]`) {
		t.Errorf("awake, it gave %s", body)
	}
	must(f.ChangeSandbox(f.ctx, "a", schemas.SandboxChange{IdleTimeout: schemas.Duration(time.Second)}))
	jobstest.Eventually(t, "it sleeps while it is being watched", func() bool { return strings.Contains(peek(), "is sleeping") })
	if box := must(f.Sandbox(f.ctx, "a")); box.State != schemas.SandboxSleeping || box.Advice.Action != schemas.ActionWake {
		t.Errorf("it is %+v", box)
	}
}
