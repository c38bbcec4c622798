package api_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func start(t *testing.T) (*apitest.Server, peer) {
	t.Parallel()
	server := apitest.Start(t)
	return server, peer{url: server.URL}
}

func ids(r response) (ids []string) {
	for _, task := range decode[schemas.TaskPage](r).Tasks {
		ids = append(ids, task.ID)
	}
	return ids
}

func TestSubmit(t *testing.T) {
	server, p := start(t)

	t.Run("the same task in any form is one task", func(t *testing.T) {
		p.do(t, "POST /v1/tasks", `{"id": "a", "image": "alpine", "memory": "128MiB"}`).
			want(201, `"state":"queued"`).wantHeader("Location", "/v1/tasks/a")
		p.do(t, "POST /v1/tasks", "\ufeffID: a\r\nimage: alpine\r\nmemory: 128m\r\n").want(200, `"id":"a"`)
		p.do(t, "POST /v1/tasks", `{"id": "a", "image": "debian"}`).wantProblem(409, `"a"`)
		p.do(t, "GET /status/a", "").want(200, `"image":"alpine"`, `"attempts":[]`)
	})
	t.Run("input and result pass exactly", func(t *testing.T) {
		const exact = `{"z":12345678901234567890123,"a":"<&>","f":1.10}`
		p.do(t, "POST /v1/tasks", `{"id": "exact", "image": "alpine", "input": `+exact+`}`).want(201, exact)
		server.Claim(t, "exact").Succeed(exact)
		p.do(t, "GET /v1/tasks/exact", "").want(200, `"result":`+exact, `"input":`+exact)
		p.do(t, "GET /v1/tasks/exact/events", "").want(200, `"result":`+exact)
	})
	t.Run("the trace continues", func(t *testing.T) {
		const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		p.with("traceparent", trace).do(t, "POST /v1/tasks", "{id: traced, image: alpine}").want(201)
		if task, err := server.Backend.Ledger.Get(t.Context(), "traced"); err != nil || task.Traceparent != trace {
			t.Errorf("task %+v, error %v; want traceparent %s", task, err, trace)
		}
	})
	t.Run("several tasks", func(t *testing.T) {
		got := ids(p.do(t, "POST /v1/tasks", "{id: b, image: alpine}\n---\n{id: c, image: alpine}").want(201))
		got = append(got, ids(p.do(t, "POST /v1/tasks", `[{"id": "b", "image": "alpine"}]`).want(200))...)
		if !slices.Equal(got, []string{"b", "c", "b"}) {
			t.Errorf("ids %q", got)
		}
		p.do(t, "POST /v1/tasks", "[{id: d, image: alpine}, {image: 'docker-daemon:x'}]").wantProblem(422, "task 2 of 2")
		p.do(t, "GET /v1/tasks/d", "").wantProblem(404, `"d"`)
		p.do(t, "POST /v1/tasks", "[{id: d, image: alpine}, {id: b, image: debian}]").wantProblem(409, "task 2 of 2").want(409, `"accepted":["d"]`)
	})
	t.Run("bad input names its cause", func(t *testing.T) {
		p.do(t, "POST /v1/tasks", "{image: alpine, memory: 128}").wantProblem(422, "unit").want(422, `"field":"memory"`)
		p.do(t, "POST /v1/tasks", "{image: alpine, files: {a: {from: ./a}}}").wantProblem(422, "files.a")
		p.do(t, "POST /v1/tasks", `{"image": `).wantProblem(422, "not valid JSON")
		p.do(t, "POST /v1/tasks", "").wantProblem(422, "no task")
		p.do(t, "POST /v1/tasks", `{"image": "alpine", "input": "`+strings.Repeat("x", schemas.MaxTaskBytes)+`"}`).wantProblem(422, "512 KiB")
	})
	t.Run("blobs", func(t *testing.T) {
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("a=b&c")))
		task := `{"image": "alpine", "files": {"f": {"blob": "` + digest + `"}}}`
		p.do(t, "POST /v1/tasks", task).wantProblem(422, digest)
		p.do(t, "POST /v1/blobs", "a=b&c").want(201, digest, `"size":5`)
		p.do(t, "POST /v1/tasks", task).want(201)
		p.do(t, "POST /v1/blobs?owner=a.b", "x").wantProblem(422, "owner")
	})
}

func TestListAndManage(t *testing.T) {
	_, p := start(t)
	p.do(t, "GET /v1/tasks", "").wantBody(200, `{"tasks":[],"next":""}`+"\n")
	for _, task := range []string{"id: a, tags: {k: 'x=1,2', j: y}", "id: b, tags: {j: y}", "id: c"} {
		p.do(t, "POST /v1/tasks", "{image: alpine, "+task+"}").want(201)
	}
	p.do(t, "DELETE /v1/tasks/b", "").wantProblem(409, "")
	p.do(t, "POST /v1/tasks/b/cancel", "").want(200, `"state":"cancelled"`)

	next := decode[schemas.TaskPage](p.do(t, "GET /v1/tasks?limit=2", "").want(200)).Next
	for query, want := range map[string]string{
		"": "c b a", "state=&tag=&cursor=": "c b a", "state=cancelled": "b", "tag=j=y": "b a", "tag=j=y&tag=k=x=1,2": "a",
		"limit=2": "c b", "cursor=" + next: "a", "owner=nobody": "",
	} {
		if got := strings.Join(ids(p.do(t, "GET /v1/tasks?"+query, "").want(200)), " "); got != want {
			t.Errorf("?%s lists %q, want %q", query, got, want)
		}
	}
	for query, cause := range map[string]string{
		"state=done": "state: expected", "status=queued": "status: unknown", "tag=k": "KEY=VALUE", "limit=x": "limit", "cursor=!": "cursor",
	} {
		p.do(t, "GET /v1/tasks?"+query, "").wantProblem(422, cause)
	}

	p.do(t, "POST /v1/tasks/b/retry", "memroy: 1GiB").wantProblem(422, "memory")
	p.do(t, "POST /v1/tasks/b/retry", "memory: 1GiB").want(200, `"state":"queued"`, `"memory":"1GiB"`)
	p.do(t, "POST /v1/tasks/b/retry", "").wantProblem(409, "")
	p.do(t, "POST /v1/tasks/b/cancel", "").want(200)
	p.do(t, "DELETE /v1/tasks/b", "").wantBody(204, "")
	p.do(t, "GET /v1/tasks/b", "").wantProblem(404, `"b"`)
}
