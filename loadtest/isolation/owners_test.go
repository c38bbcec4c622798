package isolation

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// hers is the id of alice's task and of her sandbox, and the name of all else that she has.
const hers = "hers"

// routes lists every operation that the server describes, aimed at her task and sandbox.
func (s *service) routes(t *testing.T) (all []string) {
	var description struct{ Paths map[string]map[string]any }
	_, text := s.call(t, "GET /openapi.json", "")
	check(t, json.Unmarshal([]byte(text), &description))
	aim := strings.NewReplacer("{id}", hers, "{path}", "workspace/f", "{process}", "service", "{port}", "8080", "{name}", hers)
	for path, methods := range description.Paths {
		for method := range methods {
			all = append(all, strings.ToUpper(method)+" "+aim.Replace(path))
		}
	}
	return all
}

// testRoutes tries her task and sandbox as others. The sandbox's runner is tried
// directly too, since servers pass tokens on to it.
func (s *service) testRoutes(t *testing.T) {
	runner := s.at("http://" + s.runnerAddress)
	for _, route := range s.routes(t) {
		if !strings.Contains(route, " /v1/") {
			continue // it holds nobody's data
		}
		body := ""
		if strings.HasPrefix(route, "PATCH ") {
			body = `{"tags": {"taken": "yes"}}`
		}
		for _, server := range []*service{s, runner} {
			if code, _ := server.as("").call(t, route, body); code != http.StatusUnauthorized {
				t.Errorf("%s at %s with no token: %d", route, server.URL, code)
			}
		}
		aimed := strings.Contains(route, hers) && (strings.Contains(route, "/v1/tasks/") || strings.Contains(route, "/v1/sandboxes/") || !strings.HasPrefix(route, "PUT ")) // names are each owner's own
		if code, reply := s.as(bobToken).call(t, route, body); aimed && code != http.StatusNotFound || strings.Contains(reply, `"owner":"alice"`) {
			t.Errorf("%s as bob: %d %s", route, code, reply)
		}
		if code, reply := runner.as(bobToken).call(t, route, body); code != http.StatusNotFound && !strings.Contains(reply, "is not open") {
			t.Errorf("%s at the runner as bob: %d %s", route, code, reply)
		}
	}
	if code, reply := runner.as(aliceToken).call(t, "GET /v1/sandboxes/hers/processes", ""); code != http.StatusOK {
		t.Errorf("the runner answers alice with %d %s", code, reply)
	}
	if code, reply := s.as(bobToken).call(t, "POST /v1/sandboxes", "from_task: "+hers); code == http.StatusCreated || !strings.Contains(reply, "no such task") {
		t.Errorf("bob opens her task's files: %d %s", code, reply)
	}
}

// readAll returns what every GET route answers, none of which may refuse.
func (s *service) readAll(t *testing.T) string {
	var replies strings.Builder
	for _, route := range s.routes(t) {
		if !strings.HasPrefix(route, "GET ") {
			continue
		}
		if named := strings.HasSuffix(route, "/"+hers); named && !strings.Contains(route, "/tasks/") && !strings.Contains(route, "/sandboxes/") && !strings.Contains(route, "/status/") {
			route += "?owner=alice"
		}
		code, reply := s.call(t, route, "")
		if replies.WriteString(reply); code != http.StatusOK && code != http.StatusUpgradeRequired {
			t.Errorf("%s with the token %s: %d %s", route, s.Token, code, reply)
		}
	}
	return replies.String()
}

// testFairness queues far more endless tasks than the runner has room for.
func (s *service) testFairness(t *testing.T) {
	alice, queued := s.as(aliceToken), 100*scale
	endless := fmt.Sprintf(`{"image": %q, "command": "sleep 3600", "memory": "32MiB", "network": "none"}`, s.image)
	if code, answer := alice.call(t, "POST /v1/tasks", strings.Repeat(endless+"\n", queued)); code != http.StatusCreated {
		t.Fatal(answer)
	}
	status := s.as(bobToken).start(t, schemas.Task{ID: "just-one", Owner: "bob"}, "true").expect(schemas.OutcomeSucceeded)
	t.Logf("behind %d tasks, it waited %s", queued, status.Attempts[0].StartedAt.Sub(status.CreatedAt))

	running, err := alice.Client(t).List(rig.Context(t), client.Filter{State: schemas.StateRunning})
	if check(t, err); len(running.Tasks) != 1 {
		t.Errorf("alice has %d tasks running, and may have 1", len(running.Tasks))
	}
	_, reply := alice.call(t, "POST /v1/sandboxes", fmt.Sprintf(`{"image": %q, "network": "none"}`, s.image))
	rig.Contains(t, reply, "owner alice has as many VMs as one owner may")
}
