package schemas

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
)

// ParseTasks reads tasks as people write them: JSON, JSON Lines or YAML; one
// task, a list of them or several documents; in UTF-8 or UTF-16. It returns
// valid tasks, with defaults not filled in, or an error that holds a [*FieldError].
func ParseTasks(data []byte) ([]Task, error) {
	var (
		tasks   []Task
		fault   error // of the last task in tasks
		several bool
	)
	owners := map[string]int{}
	err := read(data, visitor{batch: true, visit: func(source *node) error {
		switch several = len(tasks) > 0; {
		case fault != nil:
			return errEnough
		case len(tasks) == maxTasks:
			return faultAt(source.line, tooMany)
		}
		d := newDecoder()
		task := d.task(source)
		if first, used := owners[task.ID]; used && task.ID != "" {
			d.report(invalid("id", "%s is also the id of task %d; give each task its own", quote(task.ID), first+1))
		}
		owners[task.ID] = len(tasks)
		tasks, fault = append(tasks, task), d.err
		return nil
	}})
	switch {
	case err != nil:
		return nil, err
	case fault != nil && several:
		return nil, fmt.Errorf("task %d: %w", len(tasks), fault)
	case fault != nil:
		return nil, fault
	case len(tasks) == 0:
		return nil, invalid("", `no task found: the text is empty; the smallest task is {"image": "IMAGE"}`)
	}
	return tasks, nil
}

// ParseOverrides reads the changes for a retry, in any form that [ParseTasks]
// takes. Empty text changes nothing.
func ParseOverrides(data []byte) (Overrides, error) {
	docs, err := readDocuments(data)
	switch {
	case err != nil:
		return Overrides{}, err
	case len(docs) > 1:
		return Overrides{}, faultAt(docs[1].line, "a retry takes one set of changes, and this is a second")
	case len(docs) == 0:
		return Overrides{}, nil
	}
	d := newDecoder()
	if o := d.overrides(docs[0]); d.err == nil {
		return o, nil
	}
	return Overrides{}, d.err
}

// PeekID returns the id of a submission that [ParseTasks] refused, so that the
// refusal can reach whoever follows that id. It returns "" unless it finds one valid id.
func PeekID(data []byte) string {
	var id string
	if tasks, err := readFirstTwo(data, true); err != nil {
		text, _ := decodeText(data) // the id may lie before the fault
		id = scanID(text)
	} else if len(tasks) == 1 {
		for i, key := range tasks[0].keys {
			if value := tasks[0].values[i]; fold(key.text) == "id" && value.kind == scalar {
				id = value.text
			}
		}
	}
	if !ValidID(id) {
		return ""
	}
	return id
}

var yamlID = regexp.MustCompile(`(?mi)^id: +["']?([\w-]+)["']? *(#.*)?$`)

// scanID looks for a top-level id in text that is malformed or over a limit.
func scanID(text string) string {
	dec := json.NewDecoder(strings.NewReader(text))
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		if m := yamlID.FindAllStringSubmatch(text, 2); len(m) == 1 {
			return m[0][1]
		}
		return ""
	}
	for {
		var value json.RawMessage
		token, err := dec.Token()
		key, isKey := token.(string)
		if err != nil || !isKey || dec.Decode(&value) != nil {
			return ""
		}
		if fold(key) == "id" && string(value) != "null" {
			return strings.Trim(string(value), `"`)
		}
	}
}

// ParseSandbox reads one sandbox, in any form that [ParseTasks] takes. It
// returns a valid spec, with defaults not filled in, or a [*FieldError].
func ParseSandbox(data []byte) (SandboxSpec, error) {
	source, err := readOne(data, "a sandbox", `{"image": "python:3.13-slim"}`)
	if err != nil {
		return SandboxSpec{}, err
	}
	var (
		spec    SandboxSpec
		machine Task
	)
	d := newDecoder()
	fields := d.taskFields(&machine)
	for _, name := range []string{
		"entrypoint", "input", "max_memory", "on_oom", "timeout", "stall_timeout",
		"stop_grace_period", "retries", "retry_on_exit",
	} {
		delete(fields, name)
	}
	fields["from_task"] = func(f field) { spec.FromTask = d.text(f) }
	fields["start"] = func(f field) { spec.Start = d.boolean(f) }
	fields["checkpoint_every"] = func(f field) { spec.CheckpointEvery = cmp.Or(Interval(d.durationOrOff(f)), Off) }
	fields["idle_timeout"] = func(f field) { spec.IdleTimeout = nonZero(d, f, d.duration) }
	fields["on_idle"] = func(f field) { d.expect(f, scalar, `"sleep" or "delete"`); spec.OnIdle = IdlePolicy(word(f)) }
	d.record(source, fields)

	spec = spec.WithMachine(machine)
	if d.report(spec.Validate()); d.err != nil {
		return SandboxSpec{}, d.err
	}
	return spec, nil
}

// ParseExec reads one command for a sandbox, in any form that [ParseTasks]
// takes. It returns a valid command, with defaults not filled in, or a [*FieldError].
func ParseExec(data []byte) (Exec, error) {
	source, err := readOne(data, "a command", `{"command": "ls -l"}`)
	if err != nil {
		return Exec{}, err
	}
	var e Exec
	d := newDecoder()
	d.record(source, setters{
		"command":    func(f field) { e.Command = d.command(f) },
		"env":        func(f field) { e.Env = d.pairs(f, d.missingVariable) },
		"workdir":    func(f field) { e.Workdir = d.text(f) },
		"user":       func(f field) { e.User = d.text(f) },
		"stdin":      func(f field) { e.Stdin = d.text(f) },
		"timeout":    func(f field) { e.Timeout = nonZero(d, f, d.duration) },
		"open_stdin": func(f field) { e.OpenStdin = d.boolean(f) },
		"terminal":   func(f field) { e.Terminal = d.terminal(f) },
	})
	if d.report(e.Validate()); d.err != nil {
		return Exec{}, d.err
	}
	return e, nil
}

// Validate returns a [*FieldError] for the first thing wrong with e.
func (e Exec) Validate() error {
	if len(e.Command) == 0 || e.Command[0] == "" {
		return invalid("command", `is required: a list of words such as ["ls", "-l"], or a string for /bin/sh -c`)
	}
	return cmp.Or(
		Task{Command: e.Command, Env: e.Env, Workdir: e.Workdir, User: e.User}.checkProcess(),
		checkRange("timeout", e.Timeout, minPeriod, maxPeriod),
	)
}

// ParseTagChanges reads {tags: {...}}, in which a tag that is to be deleted is null.
func ParseTagChanges(data []byte) (map[string]*string, error) {
	source, err := readOne(data, "a change", `{"tags": {"chat": "42", "old": null}}`)
	if err != nil {
		return nil, err
	}
	changes := map[string]*string{}
	d := newDecoder()
	d.record(source, setters{"tags": func(f field) {
		if !d.expect(f, mapping, "a map, with null for a tag to delete") {
			return
		}
		for key, value := range d.entries(f) {
			if changes[key] = nil; value.kind != null {
				changes[key] = new(d.text(value))
			}
		}
	}})
	if d.err != nil {
		return nil, d.err
	}
	return changes, nil
}

// readOne returns the only document in data, which must be a map.
func readOne(data []byte, what, example string) (field, error) {
	docs, err := readDocuments(data)
	docs = slices.DeleteFunc(docs, func(doc *node) bool { return doc.kind == null })
	switch {
	case err != nil:
		return field{}, err
	case len(docs) == 0:
		return field{}, invalid("", "the text is empty; %s is a map such as %s", what, example)
	case len(docs) > 1:
		return field{}, faultAt(docs[1].line, "this is a second document; send "+what+" alone")
	case docs[0].kind != mapping:
		return field{}, invalid("", "%s is a map such as %s, and this is %v", what, example, docs[0].kind)
	}
	return field{node: docs[0]}, nil
}

func (d *decoder) boolean(f field) bool {
	yes := slices.Contains(yesWords, word(f))
	if d.expect(f, scalar, "true or false") && !yes && !slices.Contains(noWords, word(f)) {
		d.fail(f, "must be true or false, not %s", quote(f.text))
	}
	return yes
}

// terminal also takes true, for the size that terminals have by tradition.
func (d *decoder) terminal(f field) *Terminal {
	t := &Terminal{Rows: 24, Cols: 80}
	if f.kind == scalar {
		if !d.boolean(f) {
			return nil
		}
		return t
	}
	side := func(length *uint16) func(field) {
		return func(f field) {
			switch n := d.integer(f); {
			case n < 0 || n > math.MaxUint16:
				d.fail(f, "must be from 1 to %d, not %d", math.MaxUint16, n)
			case n > 0: // a terminal that does not know its size reports 0
				*length = uint16(n)
			}
		}
	}
	if d.expect(f, mapping, "true, or a size such as {rows: 24, cols: 80}") {
		d.record(f, setters{"rows": side(&t.Rows), "cols": side(&t.Cols)})
	}
	return t
}
