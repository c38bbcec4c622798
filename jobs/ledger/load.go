package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rekindle-vm/rekindle/schemas"
)

// largeFields are those that an [Entry] needs beside its record.
var largeFields = []string{specField, resultField}

// loaded is an entry with the raw fields that were asked for. If there is no such
// entry, only LedgerID and Now are set.
type loaded struct {
	*Entry
	fields map[string]string
}

func (e *Entry) exists() bool { return e.rev != "" }

// Get reads a task or a sandbox.
func (l *Ledger) Get(ctx context.Context, id string) (*Entry, error) {
	e, err := l.loadExisting(ctx, id, largeFields...)
	return e.Entry, err
}

// Peek is Get without the large parts.
func (l *Ledger) Peek(ctx context.Context, id string) (*Entry, error) {
	e, err := l.loadExisting(ctx, id)
	return e.Entry, err
}

// State reads the state of a task's last checkpoint, which is nil if the task
// has committed none.
func (l *Ledger) State(ctx context.Context, id string) (*Record, []byte, error) {
	e, err := l.loadExisting(ctx, id, stateField)
	if err != nil {
		return nil, nil, err
	}
	return &e.Record, e.state(), nil
}

// Records reads the records of those of the tasks that exist, by id.
func (l *Ledger) Records(ctx context.Context, ids ...string) (map[string]*Record, error) {
	entries, err := l.loadAll(ctx, ids)
	records := make(map[string]*Record, len(entries))
	for _, e := range entries {
		if e.exists() {
			records[e.ID] = &e.Record
		}
	}
	return records, err
}

func (e loaded) state() []byte {
	if e.StateSum == "" {
		return nil
	}
	return append([]byte{}, e.fields[stateField]...)
}

// submitted is the spec that the task was admitted with.
func (e loaded) submitted() (schemas.Task, error) {
	raw, overridden := e.fields[submittedField]
	if !overridden {
		return e.TaskSpec, nil
	}
	var spec schemas.Task
	err := json.Unmarshal([]byte(raw), &spec)
	return spec, err
}

func (l *Ledger) loadExisting(ctx context.Context, id string, fields ...string) (loaded, error) {
	e, err := l.load(ctx, id, fields...)
	if err == nil && !e.exists() {
		return loaded{}, notFound(id)
	}
	return e, err
}

func (l *Ledger) load(ctx context.Context, id string, fields ...string) (loaded, error) {
	entries, err := l.loadAll(ctx, []string{id}, fields...)
	if err != nil {
		return loaded{}, err
	}
	return entries[0], nil
}

func (l *Ledger) loadAll(ctx context.Context, ids []string, fields ...string) ([]loaded, error) {
	cmds, asked := make([]*redis.Cmd, len(ids)), time.Now()
	err := l.exec(ctx, func(p pipeline) {
		for i, id := range ids {
			cmds[i] = loadScript.EvalSha(ctx, p, []string{taskKey(id), outboxKey(id)}, append([]string{id}, fields...))
		}
	})
	if err != nil {
		return nil, err
	}
	entries := make([]loaded, len(ids))
	for i, cmd := range cmds {
		if entries[i], err = decode(cmd.Val().([]any), fields); err != nil {
			return nil, fmt.Errorf("read task %q: %w", ids[i], err)
		}
		l.estimate.observe(entries[i].LedgerID, entries[i].Now, asked)
	}
	return entries, nil
}

// decode reads a reply of load.lua.
func decode(reply []any, fields []string) (loaded, error) {
	e := loaded{Entry: &Entry{}, fields: map[string]string{}}
	e.Now = time.UnixMicro(reply[0].(int64)).UTC()
	e.LedgerID, _ = reply[1].(string)
	e.leaseEnd = time.UnixMilli(reply[2].(int64)).UTC()
	e.lapsed = reply[3].(int64) == 1
	for _, event := range reply[4].([]any) {
		e.outbox = append(e.outbox, event.(string))
	}
	names := append([]string{revField, recordField, termField}, fields...)
	for i, value := range reply[5].([]any) {
		if s, present := value.(string); present {
			e.fields[names[i]], e.Size = s, e.Size+len(s)
		}
	}
	if e.rev = e.fields[revField]; !e.exists() {
		return e, nil
	}
	if result, ok := e.fields[resultField]; ok {
		e.Result = json.RawMessage(result)
	}
	if err := json.Unmarshal([]byte(e.fields[recordField]), &e.Record); err != nil {
		return e, err
	}
	if spec, ok := e.fields[specField]; ok {
		return e, e.decodeSpec([]byte(spec))
	}
	return e, nil
}

func (e *Entry) decodeSpec(data []byte) error {
	if e.Sandbox == nil {
		err := json.Unmarshal(data, &e.TaskSpec)
		e.TaskSpec = e.TaskSpec.WithDefaults() // for fields that are newer than the record
		e.VM = e.TaskSpec.VM()
		return err
	}
	err := json.Unmarshal(data, &e.VM)
	e.Sandbox.SetVM(e.VM)
	e.Sandbox.SandboxSpec = e.Sandbox.WithDefaults()
	return err
}
