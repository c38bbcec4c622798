package isolation

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// One task, on a queue that no runner serves. Each submission fills in the id.
const (
	cleanJSON = `{"id": "@id", "image": "127.0.0.1:0/app:1", "queue": "unserved", "memory": "128MiB", "timeout": "90s", ` +
		`"command": ["/bin/sh", "-c", "echo $PORT"], "env": {"PORT": "8080"}, "files": {"a.txt": "Grüße\n"}, ` +
		`"input": {"big": 123456789012345678901234567890, "text": "<a&b>"}}`
	plainYAML = `id: @id
image: 127.0.0.1:0/app:1
queue: unserved
memory: 128MiB
timeout: 1m30s
command: echo $PORT
env:
  PORT: 8080
files:
  a.txt: |
    Grüße
input: {big: 123456789012345678901234567890, text: <a&b>}
`
)

// A door takes a file of tasks, and returns the refusal, if there is one.
type door func(t *testing.T, text string) (refusal string)

func (s *service) testInput(t *testing.T) {
	if refusal := s.overHTTP(t, strings.Replace(cleanJSON, "@id", "clean", 1)); refusal != "" {
		t.Fatal(refusal)
	}
	clean := task{t, s.Client(t), "clean"}.status().Spec
	rig.Contains(t, string(clean.Input), "123456789012345678901234567890")
	for name, submit := range map[string]door{"CLI": s.overCLI, "HTTP": s.overHTTP, "NATS": s.overNATS} {
		t.Run(name, func(t *testing.T) {
			s.testForms(t, submit, clean)
			testRefusals(t, submit)
		})
	}
}

func (s *service) testForms(t *testing.T, submit door, clean schemas.Task) {
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plainYAML) }
	for name, form := range map[string]string{
		"JSON": cleanJSON, "YAML": plainYAML,
		"128MB": edit("128MiB", "128MB"), "128m": edit("128MiB", "128m"),
		"128Mi": edit("128MiB", "128Mi"), "128 MiB": edit("128MiB", "128 MiB"),
		"BOM": "\ufeff" + cleanJSON, "CRLF": edit("\n", "\r\n"), "UTF-16": edit("\n", "\r\n"),
		"letter case": edit("image:", "Image:", "memory:", "MEMORY:"),
		"JSON Lines":  cleanJSON + "\n" + cleanJSON,
		"array":       "[" + cleanJSON + "," + cleanJSON + "]",
		"documents":   plainYAML + "---\n" + plainYAML,
	} {
		var ids []string
		for strings.Contains(form, "@id") {
			ids = append(ids, schemas.NewID())
			form = strings.Replace(form, "@id", ids[len(ids)-1], 1)
		}
		if name == "UTF-16" { // as PowerShell writes it
			var err error
			form, err = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(form)
			check(t, err)
		}
		if refusal := submit(t, form); refusal != "" {
			t.Fatalf("%s: %s", name, refusal)
		}
		for _, clean.ID = range ids {
			var got schemas.Status
			rig.Eventually(t, name+" is admitted", func() bool { // NATS has answered only for the first
				code, reply := s.call(t, "GET /v1/tasks/"+clean.ID, "")
				return code == http.StatusOK && json.Unmarshal([]byte(reply), &got) == nil
			})
			if want, got := encode(t, clean), encode(t, got.Spec); got != want {
				t.Errorf("%s gives another task:\n%s", name, cmp.Diff(want, got))
			}
		}
	}
}

func encode(t *testing.T, spec schemas.Task) string {
	text, err := json.Marshal(spec)
	check(t, err)
	return string(text)
}

func testRefusals(t *testing.T, submit door) {
	bomb := "x-0: &a0 [x]\n" // stands for 3^40 values, so a refusal that was not at once would never come
	for i := range 40 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string][]string{
		"memory: 128":                              {"memory", "no unit"},
		"timeout: 60":                              {"timeout", "no unit"},
		"image: 127.0.0.1:0/app:2":                 {"image", "duplicate key"},
		"memroy: 1GiB":                             {"memroy", "unknown key", "memory"},
		"input: " + strings.Repeat("x", 600<<10):   {"512 KiB"},
		"input: " + strings.Repeat("[", 500_000):   {"nested too deeply"},
		"input:\n" + strings.Repeat("- ", 250_000): {"nested too deeply"},
		bomb + "input: *a40":                       {"too large"},
	} {
		rig.Contains(t, submit(t, "image: 127.0.0.1:0/app:1\nqueue: unserved\n"+text), want...)
	}
	rig.Contains(t, submit(t, `{"input":`+strings.Repeat("[", 500_000)), "nested too deeply")
}

func (s *service) overCLI(t *testing.T, text string) string {
	cmd := s.Command(t, "submit", "-")
	cmd.Stdin = strings.NewReader(text)
	if result := rig.Capture(t, cmd); result.Code != 0 {
		return result.Stderr
	}
	return ""
}

func (s *service) overHTTP(t *testing.T, text string) string {
	if code, reply := s.call(t, "POST /v1/tasks", text); code != http.StatusCreated {
		return reply
	}
	return ""
}

// overNATS waits for the verdict that JetStream's acknowledgement promises.
func (s *service) overNATS(t *testing.T, text string) string {
	conn := s.connectNATS(t)
	defer conn.Close()
	messages, err := conn.SubscribeSync("rekindle.>")
	check(t, err)
	reply, err := conn.Request(schemas.SubmitSubject, []byte(text), rig.Timeout)
	check(t, err)
	var ack struct{ Seq uint64 }
	if check(t, json.Unmarshal(reply.Data, &ack)); ack.Seq == 0 {
		t.Fatalf("JetStream answered %s", reply.Data)
	}
	for {
		msg, err := messages.NextMsg(rig.Timeout)
		check(t, err)
		var verdict schemas.Event
		switch {
		case json.Unmarshal(msg.Data, &verdict) != nil || verdict.Submission != ack.Seq:
		case verdict.Type == schemas.EventRejected:
			return verdict.Message
		case verdict.Type == schemas.EventQueued:
			return ""
		}
	}
}
