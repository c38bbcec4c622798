package isolation

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// carelessScript lets its secrets slip on every channel that a task has. The last
// is the console, which the runner logs when a VM is lost.
const carelessScript = `
if [ "$REKINDLE_ATTEMPT" = 1 ]; then
	mknod /dev/kmsg c 1 11; echo "<0>on the console: $OWN" > /dev/kmsg; reboot -f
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
	overNATS, inRedis := s.tapNATS(t), s.tapRedis(t)

	careless := alice.start(t, schemas.Task{ID: "hers", Owner: "alice", Secrets: []string{"SHARED", "OWN"}}, carelessScript)
	status := careless.expect(schemas.OutcomeLost, schemas.OutcomeSucceeded)
	rig.Contains(t, careless.output(), fmt.Sprintln("lengths:", len(sharedSecret), len(aliceSecret)),
		"on stdout: ***\n", "on stderr: ***\n", "***\n", "the state holds the value of secret OWN")
	rig.Contains(t, string(status.Result), `"***"`)

	for i, name := range []string{"OWN", "ABSENT", "alice"} {
		thief := bob.start(t, schemas.Task{ID: fmt.Sprint("his-", i), Owner: "bob", Secrets: []string{name}}, "env")
		rig.Contains(t, thief.expect(schemas.OutcomeSetup).Message, "secret "+name+": unknown")
	}
	t.Run("routes", func(t *testing.T) { s.testRoutes(t, careless.id) })
	t.Run("tables", func(t *testing.T) {
		for _, command := range []string{"status", "watch"} {
			rig.Contains(t, alice.CLI(t, command, careless.id).OK(t), `in progress: *** \x1b[2J`)
		}
	})

	var replies strings.Builder
	for _, route := range s.routes(t, careless.id) {
		if strings.HasPrefix(route, "GET ") {
			_, reply := alice.call(t, route, "")
			replies.WriteString(reply)
		}
	}
	for _, place := range []struct{ name, text, masked string }{
		{"NATS", overNATS(), "on stdout: ***"},
		{"Redis", inRedis(), "in progress: ***"},
		{"the API's replies", replies.String(), "on stderr: ***"},
		{"the daemon's log", s.Log(), "on the console: ***"},
	} {
		if !strings.Contains(place.text, place.masked) {
			t.Errorf("%q was not seen in %s, so the search there is blind", place.masked, place.name)
		}
		for _, value := range []string{sharedSecret, aliceSecret[:9], aliceSecret[9:], aliceToken} {
			if strings.Contains(place.text, value) {
				t.Errorf("%s reached %s", value, place.name)
			}
		}
	}
}

// routes lists every operation that the server describes, aimed at one task.
func (s *service) routes(t *testing.T, id string) (all []string) {
	var description struct{ Paths map[string]map[string]any }
	_, text := s.call(t, "GET /openapi.json", "")
	check(t, json.Unmarshal([]byte(text), &description))
	for path, methods := range description.Paths {
		for method := range methods {
			all = append(all, strings.ToUpper(method)+" "+strings.NewReplacer("{id}", id, "{path}", "workspace/f").Replace(path))
		}
	}
	return all
}

// testRoutes tries a task of alice's as others.
func (s *service) testRoutes(t *testing.T, id string) {
	for _, route := range s.routes(t, id) {
		if route == "GET /healthz" || route == "GET /readyz" {
			continue
		}
		if code, _ := s.as("").call(t, route, ""); code != http.StatusUnauthorized {
			t.Errorf("%s with no token: %d", route, code)
		}
		aimed := strings.Contains(route, id)
		if code, reply := s.as(bobToken).call(t, route, ""); aimed && code != http.StatusNotFound || strings.Contains(reply, `"owner":"alice"`) {
			t.Errorf("%s as bob: %d %s", route, code, reply)
		}
		if !strings.HasPrefix(route, "GET ") {
			continue
		}
		for _, token := range []string{aliceToken, adminToken} {
			if code, reply := s.as(token).call(t, route, ""); code != http.StatusOK {
				t.Errorf("%s with the token %s: %d %s", route, token, code, reply)
			}
		}
	}
}

// tapNATS records every message. The function that it returns stops it, and gives the record.
func (s *service) tapNATS(t *testing.T) func() string {
	conn := s.connectNATS(t)
	all, err := conn.SubscribeSync(">")
	check(t, err)
	check(t, all.SetPendingLimits(-1, -1))
	check(t, conn.Flush())
	return func() string {
		end := nats.NewInbox()
		check(t, conn.Publish(end, nil))
		var record strings.Builder
		for {
			msg, err := all.NextMsg(rig.Patience)
			if check(t, err); msg.Subject == end {
				return record.String()
			}
			fmt.Fprintf(&record, "%s %v %s\n", msg.Subject, msg.Header, msg.Data)
		}
	}
}

// tapRedis does the same for every command, which shows more than the keys that are left.
func (s *service) tapRedis(t *testing.T) func() string {
	conn, err := net.Dial("tcp", s.redis)
	check(t, err)
	var reading sync.WaitGroup
	t.Cleanup(func() {
		_ = conn.Close() // it only ends the reading
		reading.Wait()
	})
	_, err = io.WriteString(conn, "MONITOR\r\n")
	check(t, err)
	lines := bufio.NewReader(conn)
	_, err = lines.ReadString('\n')
	check(t, err)

	var record strings.Builder
	reading.Go(func() { _, _ = lines.WriteTo(&record) }) // a short record counts as a blind search
	return func() string {
		_, err := io.WriteString(conn, "QUIT\r\n")
		check(t, err)
		reading.Wait()
		return record.String()
	}
}
