package isolation

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// task is a submitted task.
type task struct {
	t      *testing.T
	client *client.Client
	id     string
}

// start submits a shell script. Unless the spec says otherwise, the task has an
// owner of its own, and may reach $SITE alone.
func (s *service) start(t *testing.T, spec schemas.Task, script string) task {
	t.Helper()
	spec.Command = []string{"/bin/sh", "-c", "export SITE=" + s.site + "\n" + script}
	spec.Image, spec.Owner = cmp.Or(spec.Image, s.image), cmp.Or(spec.Owner, spec.ID)
	spec.Memory = cmp.Or(spec.Memory, 64*schemas.MiB)
	if spec.Network.Allow == nil && !spec.Network.None {
		spec.Network.Allow = []string{s.site}
	}
	c := s.Client(t)
	_, err := c.Submit(rig.Context(t), spec)
	check(t, err)
	return task{t, c, spec.ID}
}

func (k task) status() schemas.Status {
	k.t.Helper()
	status, err := k.client.Status(rig.Context(k.t), k.id)
	check(k.t, err)
	return status
}

func (k task) cancel() task {
	k.t.Helper()
	_, err := k.client.Cancel(rig.Context(k.t), k.id)
	check(k.t, err)
	return k
}

// await polls until a condition holds, which must be before the task ends.
func (k task) await(what string, holds func(schemas.Status) bool) {
	k.t.Helper()
	rig.Eventually(k.t, k.id+" "+what, func() bool {
		status := k.status()
		held := holds(status)
		if !held && status.State.Final() {
			k.t.Fatalf("%s ended before it %s: %s\n%s", k.id, what, status.Message, tail(k.output()))
		}
		if !held {
			time.Sleep(200 * time.Millisecond) // the guests need the processors more
		}
		return held
	})
}

func (k task) awaitOutput(text string) {
	k.t.Helper()
	k.await("printed "+text, func(schemas.Status) bool { return strings.Contains(k.output(), text) })
}

// expect waits for the task's end, and checks the outcomes of its attempts.
func (k task) expect(outcomes ...schemas.Outcome) schemas.Status {
	k.t.Helper()
	status, err := k.client.Wait(rig.Context(k.t), k.id)
	check(k.t, err)
	same := len(status.Attempts) == len(outcomes)
	for i, attempt := range status.Attempts {
		same = same && attempt.Outcome == outcomes[i]
	}
	if !same {
		k.t.Fatalf("%s has the attempts %+v, want %v\n%s", k.id, status.Attempts, outcomes, tail(k.output()))
	}
	return status
}

func (k task) output() string {
	k.t.Helper()
	text, err := k.keptOutput()
	check(k.t, err)
	return text
}

func (k task) keptOutput() (string, error) {
	var text strings.Builder
	for piece, err := range k.client.Logs(rig.Context(k.t), k.id, client.LogOptions{}) {
		if err != nil {
			return text.String(), err
		}
		text.Write(piece.Data)
	}
	return text.String(), nil
}

// warnings are those of a task that has ended, one a line.
func (k task) warnings() string {
	k.t.Helper()
	var text strings.Builder
	for event, err := range k.client.Events(rig.Context(k.t), k.id) {
		if check(k.t, err); event.Type == schemas.EventWarning {
			text.WriteString(event.Message + "\n")
		}
	}
	return text.String()
}

func tail(text string) string { return text[max(0, len(text)-4096):] }

// call is a plain HTTP request, such as "GET /v1/tasks".
func (s *service) call(t *testing.T, route, body string) (int, string) {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(rig.Context(t), method, s.URL+path, strings.NewReader(body))
	check(t, err)
	if s.Token != "" {
		request.Header.Set("Authorization", "Bearer "+s.Token)
	}
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(text)
}

func (s *service) connectNATS(t *testing.T) *nats.Conn {
	conn, err := nats.Connect(s.NATSURL)
	check(t, err)
	t.Cleanup(conn.Close)
	return conn
}
