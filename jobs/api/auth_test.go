package api_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
)

// routes lists every operation that the server describes, aimed at the task "hers".
func routes(t *testing.T, p peer) (all []string) {
	description := decode[struct{ Paths map[string]map[string]any }](p.do(t, "GET /openapi.json", "").want(200))
	for path, methods := range description.Paths {
		for method := range methods {
			all = append(all, strings.ToUpper(method)+" "+strings.NewReplacer("{id}", "hers", "{path}", "f", "{port}", "80", "{process}", "p", "{name}", "n").Replace(path))
		}
	}
	return all
}

func TestOwnersAreKeptApart(t *testing.T) {
	server, _ := start(t)
	anyone := peer{url: apitest.Serve(t, api.New(server.Service, api.Config{Tokens: apitest.Tokens(t)}))}
	alice := anyone.with("Authorization", "Bearer "+apitest.AliceToken)
	bob := anyone.with("Authorization", "bearer "+apitest.BobToken)
	admin := anyone.with("Authorization", "Bearer "+apitest.AdminToken, "Host", "rekindle.example")

	alice.do(t, "POST /v1/tasks", "{id: hers, image: alpine}").want(201, `"owner":"alice"`)
	bob.do(t, "POST /v1/tasks", "{id: his, image: alpine}").want(201, `"owner":"bob"`)
	server.Claim(t, "hers").Checkpoint("state", apitest.File{Path: "/f", Content: "private"})

	for _, route := range routes(t, admin) {
		if route == "GET /healthz" || route == "GET /readyz" {
			anyone.do(t, route, "").want(200)
			continue
		}
		anyone.do(t, route, "").wantProblem(401, "needs a token").wantHeader("WWW-Authenticate", "Bearer")
		anyone.with("Authorization", "Bearer "+apitest.AliceToken+"x").do(t, route, "").wantProblem(401, "token file")
		if strings.Contains(route, "hers") && route != "PUT /v1/schedules/hers" { // each owner has its own ids for those
			bob.do(t, route, "{}").wantProblem(404, "hers")
		}
	}
	alice.do(t, "GET /v1/tasks/hers/files/f", "").wantBody(200, "private")
	admin.do(t, "GET /v1/tasks/hers", "").want(200, `"state":"running"`)

	if got := ids(bob.do(t, "GET /v1/tasks", "").want(200)); !slices.Equal(got, []string{"his"}) {
		t.Errorf("bob lists %q", got)
	}
	if got := ids(admin.do(t, "GET /v1/tasks", "").want(200)); !slices.Equal(got, []string{"his", "hers"}) {
		t.Errorf("the administrator lists %q", got)
	}
	bob.do(t, "GET /v1/tasks?owner=alice", "").wantProblem(403, `"alice"`)
	bob.do(t, "POST /v1/blobs?owner=alice", "x").wantProblem(403, `"alice"`)
	bob.do(t, "POST /v1/tasks", "{image: alpine, owner: alice}").wantProblem(403, `"alice"`)
	bob.do(t, "POST /v1/tasks", "{id: hers, image: alpine}").wantProblem(409, "hers")

	digest := decode[struct{ Digest string }](alice.do(t, "POST /v1/blobs", "private").want(201)).Digest
	task := "image: alpine\nfiles: {f: {blob: '" + digest + "'}}\n"
	bob.do(t, "POST /v1/tasks", task).wantProblem(422, digest)
	admin.do(t, "POST /v1/tasks", task+"owner: alice").want(201, `"owner":"alice"`)
}

func TestWebPagesCannotDriveAnOpenServer(t *testing.T) {
	p := bare(t)
	for _, host := range []string{"localhost:8420", "LOCALHOST", "127.0.0.2:1", "[::1]:8420"} {
		p.with("Host", host).do(t, "GET /healthz", "").want(200)
	}
	p.with("Origin", p.url).do(t, "GET /healthz", "").want(200)

	for _, host := range []string{"page.example", "localhost.page.example:8420", "127.0.0.1.page.example", "0.0.0.0:8420"} {
		p.with("Host", host, "Origin", "http://"+host).do(t, "GET /v1/tasks", "").wantProblem(403, "Host")
	}
	for _, origin := range []string{"https://page.example", "http://127.0.0.1:1", "null"} {
		p.with("Origin", origin).do(t, "POST /v1/tasks", "image: alpine").wantProblem(403, origin)
	}
}

func TestTokenFiles(t *testing.T) {
	const secret = "s3cret-0123456789abcdef"
	for text, want := range map[string]string{
		"\ufeff# people\r\n\r\nowner\talice " + secret + "== # laptop\r\n": "",
		"# nobody\n":                                "no tokens",
		"\n" + secret + " alice":                    `line 2: want "owner NAME TOKEN"`,
		"owner " + secret:                           "line 1: want",
		"admin alice " + secret:                     "line 1: want",
		"owner a.b " + secret:                       "line 1: an owner's name",
		"admin s3cret":                              "line 1: a token needs at least 16",
		`admin "` + secret + `"`:                    "line 1: a token may hold only",
		"admin " + secret + "\nowner bob " + secret: "line 2: the same token is on line 1",
	} {
		switch err := new(api.Tokens).Set([]byte(text)); {
		case (err == nil) != (want == ""), err != nil && !strings.Contains(err.Error(), want):
			t.Errorf("%q: error %v, want %q", text, err, want)
		case err != nil && strings.Contains(err.Error(), "s3cret"):
			t.Errorf("the error gives the token away: %v", err)
		}
	}
}
