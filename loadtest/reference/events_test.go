package reference

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

// testEvents replays all that the tests before it caused, against the schema and the manual's table.
func (p product) testEvents(t *testing.T) {
	ctx, conn := rig.Context(t), must(nats.Connect(p.NATSURL))
	defer conn.Close()
	js := must(jetstream.New(conn))
	last := must(js.Publish(ctx, schemas.SubmitSubject, []byte("not a task")))
	messages := must(must(js.OrderedConsumer(ctx, schemas.ProgressStream, jetstream.OrderedConsumerConfig{})).Messages())
	defer messages.Stop()

	schema := load[*jsonschema.Schema]("event.schema.json")
	checked := map[schemas.EventType]bool{schemas.EventGrew: true, schemas.EventSnapshot: true, schemas.EventWaiting: true} // by testSnapshots
	for event := (schemas.Event{}); event.Submission != last.Sequence; {
		msg := must(messages.Next(jetstream.NextContext(ctx)))
		validate(t, msg.Subject(), schema, msg.Data())
		checkDocumented(t, msg.Data())
		check(json.Unmarshal(msg.Data(), &event))
		checked[event.Type] = true
	}
	for _, kind := range schema.Properties["type"].Enum {
		if !checked[schemas.EventType(kind.(string))] {
			t.Errorf("no event of the type %s was checked", kind)
		}
	}
}

func checkDocumented(t *testing.T, data []byte) {
	t.Helper()
	var event map[string]any
	check(json.Unmarshal(data, &event))
	for field := range event {
		if !documented(event["type"].(string), field) {
			t.Errorf("docs/reference/nats.md does not give the field %s for %s", field, data)
		}
	}
}

// documented looks for a row of the field's own, or for the field in the type's row.
func documented(kind, field string) bool {
	for row := range strings.Lines(string(must(os.ReadFile(filepath.Join(root, "docs/reference/nats.md"))))) {
		name, rest, _ := strings.Cut(row, " | ")
		if name == "| `"+field+"`" && field != "checkpoint" && field != "snapshot" || strings.Contains(name, "`"+kind+"`") && strings.Contains(rest, "`"+field+"`") {
			return true
		}
	}
	return false
}
