package isolation

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// carelessScript lets its secrets slip on every channel that a task has. The last
// is the console, which the runner logs when a VM is lost.
const carelessScript = `
if [ "$REKINDLE_ATTEMPT" = 1 ]; then
	echo "<0>on the console: $OWN" > /dev/kmsg; reboot -f
fi
echo "lengths: ${#SHARED} ${#OWN}"
echo "on stdout: $SHARED"; echo "on stderr: $OWN" >&2
printf 'in halves: %.9s' "$OWN"; sleep 0.2; echo "${OWN#?????????}"
rekindle progress 1 1 "$(printf 'in progress: %s \033[2J' "$OWN")"
rekindle checkpoint "$OWN" 2>&1
echo private > f; rekindle checkpoint clean
rekindle result "{\"key\": \"$SHARED\"}"`

func (s *service) testSecretsAndOwners(t *testing.T) {
	alice, bob := s.as(aliceToken), s.as(bobToken)
	overNATS, inRedis := rig.TapNATS(t, s.NATSURL), rig.TapRedis(t, "tcp", s.redis)

	careless := alice.start(t, schemas.Task{ID: hers, Owner: "alice", Secrets: []string{"SHARED", "OWN"}}, carelessScript)
	status := careless.expect(schemas.OutcomeLost, schemas.OutcomeSucceeded)
	rig.Contains(t, careless.output(), fmt.Sprintln("lengths:", len(sharedSecret), len(aliceSecret)),
		"on stdout: ***\n", "on stderr: ***\n", "***\n", "the state holds the value of secret OWN")
	rig.Contains(t, string(status.Result), `"***"`)

	for i, name := range []string{"OWN", "ABSENT", "alice"} {
		thief := bob.start(t, schemas.Task{ID: fmt.Sprint("his-", i), Owner: "bob", Secrets: []string{name}}, "env")
		rig.Contains(t, thief.expect(schemas.OutcomeSetup).Message, "secret "+name+": unknown")
	}
	box := alice.startCarelessSandbox(t)
	alice.CLI(t, "image", "set", hers, "alpine").OK(t)
	if code, reply := alice.call(t, "PUT /v1/secrets/"+hers, fmt.Sprintf(`{"value": %q, "expose": true}`, aliceSecret)); code != http.StatusOK {
		t.Fatal(reply)
	}
	if code, reply := alice.call(t, "PUT /v1/schedules/"+hers, `{"cron": "@every 300d", "task": {"image": "named:hers"}}`); code != http.StatusOK {
		t.Fatal(reply)
	}
	t.Run("routes", s.testRoutes)
	t.Run("tables", func(t *testing.T) {
		for _, command := range []string{"status", "watch"} {
			rig.Contains(t, alice.CLI(t, command, careless.id).OK(t), `in progress: *** \x1b[2J`)
		}
	})

	replies := alice.readAll(t) + s.readAll(t)
	check(t, box.Remove(rig.Context(t)))
	rig.Eventually(t, "the spans have arrived", func() bool { return strings.Contains(s.traces(), "secret alice: unknown") })
	for _, place := range []struct{ name, text, landmark string }{
		{"NATS", overNATS(), "on stdout: ***"},
		{"Redis", inRedis(), "in progress: ***"},
		{"the API's replies", replies, "on stderr: ***"},
		{"the traces", s.traces(), "secret ABSENT: unknown"},
		{"the daemons' logs", s.Log() + s.runner.Log(), "on the console: ***"},
	} {
		if !strings.Contains(place.text, place.landmark) {
			t.Errorf("%q was not seen in %s, so the search there is blind", place.landmark, place.name)
		}
		for _, value := range []string{sharedSecret, aliceSecret[:9], aliceSecret[9:], aliceToken} {
			if strings.Contains(place.text, value) {
				t.Errorf("%s reached %s", value, place.name)
			}
		}
	}
}

// startCarelessSandbox starts one whose service and commands print their secret.
func (s *service) startCarelessSandbox(t *testing.T) *client.Sandbox {
	c := s.Client(t)
	_, err := c.CreateSandbox(rig.Context(t), schemas.SandboxSpec{
		ID: hers, Queue: rogues, Image: s.image, Memory: 64 * schemas.MiB, Secrets: []string{"OWN"}, Network: schemas.Network{None: true},
		Files:   map[string]schemas.File{"f": {Text: "private"}},
		Command: []string{"sh", "-c", `echo "in the service: $OWN"`},
	})
	check(t, err)
	box := c.Sandbox(hers)
	result, err := box.Exec(rig.Context(t), schemas.Exec{Command: []string{"sh", "-c", `echo "${#OWN} $OWN"; "$OWN"`}})
	check(t, err)
	rig.Contains(t, result.Stdout+result.Stderr, fmt.Sprintln(len(aliceSecret), "***"), "***: not found")

	var printed strings.Builder
	_, err = box.Attach(rig.Context(t), "service", client.Streams{Stdout: &printed})
	check(t, err)
	rig.Contains(t, printed.String(), "in the service: ***")
	return box
}
