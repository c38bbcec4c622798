package api_test

import (
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestSchedulesAndWebhookSecrets(t *testing.T) {
	t.Parallel()
	anyone := peer{url: apitest.Serve(t, api.New(apitest.Start(t).Service, api.Config{Tokens: apitest.Tokens(t)}))}
	alice, bob := anyone.with("Authorization", "Bearer "+apitest.AliceToken), anyone.with("Authorization", "Bearer "+apitest.BobToken)
	const path, yearly = "/v1/schedules/s", "cron: '@yearly'\ntask: {image: app}"

	for body, detail := range map[string]string{
		"task: {image: app}":                         "cron: is required",
		"cron: '@daily'":                             "task.image: is required",
		"cron: 0 0 31 4 *\ntask: {image: app}":       "never due",
		"cron: '@daily'\ntask: {image: a, id: x}":    "line 2: task.id",
		"cron: '@daily'\ntask: {imgae: a}":           "task.imgae: unknown key",
		"cron: '@daily'\ntask: {image: a, after: b}": "no such task",
		yearly + "\noverlap: sometimes":              "line 3: overlap",
		yearly + "\ntimezone: Nowhere":               "timezone",
	} {
		alice.do(t, "PUT "+path, body).wantProblem(422, detail)
	}
	alice.do(t, "PUT /v1/schedules/a:b", yearly).wantProblem(422, "id:")

	alice.do(t, "PUT "+path, yearly).want(200, `"owner":"alice"`, `"timezone":"UTC"`, `"overlap":"skip"`, `"next_at"`)
	for _, route := range []string{"GET " + path, "POST " + path + "/pause", "POST " + path + "/resume", "POST " + path + "/run", "DELETE " + path} {
		bob.do(t, route, "").want(404)
		bob.do(t, route+"?owner=alice", "").want(403)
	}
	bob.do(t, "GET /v1/schedules", "").want(200, `"schedules":[]`)
	bob.do(t, "PUT "+path, "cron: '@daily'\ntask: {image: app, owner: alice}").want(403)
	bob.do(t, "PUT "+path, "cron: '@daily'\ntask: {image: app}").want(200)
	alice.do(t, "GET "+path, "").want(200, "@yearly")
	alice.do(t, "GET /v1/tasks/schedule:alice:s", "").want(404)

	bob.do(t, "GET /v1/webhook-secret?owner=alice", "").want(403)
	secret := func(p peer) string {
		return decode[schemas.WebhookSecret](p.do(t, "GET /v1/webhook-secret", "").want(200, "whsec_")).Secret
	}
	if secret(alice) == secret(bob) {
		t.Error("two owners have one secret")
	}
}
