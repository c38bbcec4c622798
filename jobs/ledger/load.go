package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/schemas"
)

// whole are the large fields that make up a [Entry].
var whole = []string{specField, resultField}

// loaded is a task with the raw fields that were asked for. If there is no such
// task, only Ledger and Now are set.
type loaded struct {
	*Entry
	fields map[string]string
}

func (t *Entry) exists() bool { return t.rev != "" }

// Get reads a task.
func (l *Ledger) Get(ctx context.Context, id string) (*Entry, error) {
	t, err := l.loadExisting(ctx, id, whole...)
	return t.Entry, err
}

// State reads the state of a task's last checkpoint, which is nil if the task
// has committed none.
func (l *Ledger) State(ctx context.Context, id string) (*Record, []byte, error) {
	t, err := l.loadExisting(ctx, id, stateField)
	if err != nil {
		return nil, nil, err
	}
	return &t.Record, t.state(), nil
}

// Records reads the records of those of the tasks that exist, by id.
func (l *Ledger) Records(ctx context.Context, ids ...string) (map[string]*Record, error) {
	tasks, err := l.loadAll(ctx, ids)
	records := make(map[string]*Record, len(tasks))
	for _, t := range tasks {
		if t.exists() {
			records[t.ID] = &t.Record
		}
	}
	return records, err
}

func (t loaded) state() []byte {
	if t.StateSum == "" {
		return nil
	}
	return append([]byte{}, t.fields[stateField]...)
}

// submitted is the spec that the task was admitted with.
func (t loaded) submitted() (schemas.Task, error) {
	raw, overridden := t.fields[submittedField]
	if !overridden {
		return t.TaskSpec, nil
	}
	var spec schemas.Task
	err := json.Unmarshal([]byte(raw), &spec)
	return spec, err
}

func (l *Ledger) loadExisting(ctx context.Context, id string, fields ...string) (loaded, error) {
	t, err := l.load(ctx, id, fields...)
	if err == nil && !t.exists() {
		return loaded{}, notFound(id)
	}
	return t, err
}

func (l *Ledger) load(ctx context.Context, id string, fields ...string) (loaded, error) {
	tasks, err := l.loadAll(ctx, []string{id}, fields...)
	if err != nil {
		return loaded{}, err
	}
	return tasks[0], nil
}

func (l *Ledger) loadAll(ctx context.Context, ids []string, fields ...string) ([]loaded, error) {
	cmds := make([]*redis.Cmd, len(ids))
	err := l.exec(ctx, func(p redis.Pipeliner) {
		for i, id := range ids {
			cmds[i] = loadScript.EvalSha(ctx, p, []string{taskKey(id), outboxKey(id)}, append([]string{id}, fields...))
		}
	})
	if err != nil {
		return nil, err
	}
	tasks := make([]loaded, len(ids))
	for i, cmd := range cmds {
		if tasks[i], err = decode(cmd.Val().([]any), fields); err != nil {
			return nil, fmt.Errorf("read task %q: %w", ids[i], err)
		}
		l.seen.note(tasks[i].Ledger, tasks[i].Now)
	}
	return tasks, nil
}

// decode reads a reply of load.lua.
func decode(reply []any, fields []string) (loaded, error) {
	t := loaded{Entry: &Entry{}, fields: map[string]string{}}
	t.Now = time.UnixMicro(reply[0].(int64)).UTC()
	t.Ledger, _ = reply[1].(string)
	t.leaseEnd = time.UnixMilli(reply[2].(int64)).UTC()
	t.lapsed = reply[3].(int64) == 1
	for _, event := range reply[4].([]any) {
		t.outbox = append(t.outbox, event.(string))
	}
	names := append([]string{revField, recordField, termField}, fields...)
	for i, value := range reply[5].([]any) {
		if s, present := value.(string); present {
			t.fields[names[i]] = s
		}
	}
	if t.rev = t.fields[revField]; !t.exists() {
		return t, nil
	}
	if result, ok := t.fields[resultField]; ok {
		t.Result = json.RawMessage(result)
	}
	if err := json.Unmarshal([]byte(t.fields[recordField]), &t.Record); err != nil {
		return t, err
	}
	if spec, ok := t.fields[specField]; ok {
		return t, t.decodeSpec([]byte(spec))
	}
	return t, nil
}

func (t *Entry) decodeSpec(data []byte) error {
	if t.Sandbox == nil {
		err := json.Unmarshal(data, &t.TaskSpec)
		t.VM = t.TaskSpec.VM()
		return err
	}
	err := json.Unmarshal(data, &t.VM)
	t.Sandbox.SetVM(t.VM)
	t.Sandbox.SandboxSpec = t.Sandbox.WithDefaults() // for fields that are newer than the record
	return err
}
