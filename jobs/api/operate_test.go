package api_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/jobs/jobstest"
)

// bare serves the routes that need no store.
func bare(t *testing.T) peer { return peer{url: apitest.Serve(t, api.New(nil, api.Config{}))} }

func TestUnknownRoutesAreProblems(t *testing.T) {
	p := bare(t)
	for _, path := range []string{"/dashboard/", "/dashboard/index.html", "/docs", "/v1/task", "/v1/tasks/", "/v1/tasks/a/b"} {
		p.do(t, "GET "+path, "").wantProblem(404, "/openapi.json")
	}
	p.do(t, "PUT /v1/tasks", "").wantProblem(405, "not PUT").wantHeader("Allow", "GET, HEAD, POST")
	p.do(t, "GET /v1/tasks/a/cancel", "").wantProblem(405, "takes POST")
}

func TestDashboardNeedsNoTokenAndIsLockedDown(t *testing.T) {
	p := peer{url: apitest.Serve(t, api.New(nil, api.Config{Tokens: apitest.Tokens(t)}))}
	p.do(t, "GET /", "").want(200, "<title>Rekindle").
		wantHeader("Content-Security-Policy", "default-src 'none'; script-src 'self';").
		wantHeader("Content-Security-Policy", "require-trusted-types-for 'script'; trusted-types 'none'")
	script := p.do(t, "GET /dashboard/main.js", "").want(200).wantHeader("Content-Type", "text/javascript")
	p.with("If-None-Match", script.header.Get("ETag")).do(t, "GET /dashboard/main.js", "").want(304)
	p.do(t, "GET /dashboard/../v1/runners", "").wantProblem(401, "needs a token")
}

func TestOversizedBodyIsRefused(t *testing.T) {
	for _, length := range []int64{9 << 20, -1} { // declared, and found out by reading
		req := httptest.NewRequest(http.MethodPost, "http://localhost/v1/tasks", strings.NewReader(strings.Repeat(" ", 9<<20)))
		req.ContentLength = length
		w := httptest.NewRecorder()
		api.New(nil, api.Config{}).ServeHTTP(w, req)
		response{t, "POST", w.Code, w.Header(), w.Body.String()}.wantProblem(413, "8 MiB")
	}
}

func TestOpenAPIDescribesTasksAsTheyAreWritten(t *testing.T) {
	description := decode[struct {
		Paths      map[string]any
		Components struct{ Schemas map[string]*huma.Schema }
	}](bare(t).do(t, "GET /openapi.json", "").want(200, `"application/problem+json"`, `"application/yaml"`))
	for _, path := range []string{"/v1/tasks", "/v1/tasks/{id}/files/{path}", "/v1/tasks/{id}/events", "/v1/blobs", "/readyz"} {
		if description.Paths[path] == nil {
			t.Errorf("no path %s", path)
		}
	}
	task := description.Components.Schemas["Task"]
	if !reflect.DeepEqual(task.Required, []string{"image"}) || task.Properties["memory"].Type != "string" {
		t.Errorf("task schema: %+v", task)
	}
	for _, union := range []string{"network", "persist", "retry_on_exit"} {
		if len(task.Properties[union].OneOf) != 2 {
			t.Errorf("%s is not described by its two forms", union)
		}
	}
}

func TestReadiness(t *testing.T) {
	t.Parallel()
	stores := jobstest.Start(t)
	svc := jobs.NewService(jobstest.Connect(t, stores.Config(t)))
	p := peer{url: apitest.Serve(t, api.New(svc, api.Config{}))}
	p.do(t, "GET /readyz", "").want(200)
	p.do(t, "GET /v1/runners", "").wantBody(200, `{"runners":[]}`+"\n")

	booting := api.New(svc, api.Config{Ready: func(context.Context) error { return errors.New("no runner yet") }})
	peer{url: apitest.Serve(t, booting)}.do(t, "GET /readyz", "").wantProblem(503, "no runner yet")

	stores.Redis.Stop()
	p.do(t, "GET /healthz", "").want(200)
	p.do(t, "GET /readyz", "").wantProblem(503, "not ready")
	p.do(t, "GET /v1/tasks", "").wantProblem(503, "").wantHeader("Retry-After", "1")
}
