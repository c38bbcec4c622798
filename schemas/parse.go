package schemas

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ParseTasks reads tasks as people write them: JSON, JSON Lines or YAML; one
// task, a list of them or several documents; in UTF-8 or UTF-16. It returns
// valid tasks, with defaults not filled in, or an error that holds a [*FieldError].
// A task that needs a later one is moved behind it.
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
	return inOrder(tasks)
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
	return parseOne(data, "a sandbox", `{"image": "python:3.13-slim"}`, (*decoder).sandbox)
}

// ParseExec is [ParseSandbox] for a command.
func ParseExec(data []byte) (Exec, error) {
	return parseOne(data, "a command", `{"command": "ls -l"}`, (*decoder).exec)
}

// ParseSandboxChange is [ParseSandbox] for a change.
func ParseSandboxChange(data []byte) (SandboxChange, error) {
	return parseOne(data, "a change", `{"tags": {"chat": "42", "old": null}}`, (*decoder).sandboxChange)
}

// ParseImage is [ParseSandbox] for a named image.
func ParseImage(data []byte) (ImageSpec, error) {
	return parseOne(data, "an image", `{"image": "python:3.13-slim"} or {"sandbox": "ID"}`, (*decoder).imageSpec)
}

// ParseFork reads the id of a fork. Empty text gives none.
func ParseFork(data []byte) (id string, _ error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return "", nil
	}
	return parseOne(data, "a fork", `{"id": "copy"}`, (*decoder).fork)
}

func parseOne[T any](data []byte, what, example string, decode func(*decoder, field) T) (zero T, _ error) {
	source, err := readOne(data, what, example)
	if err != nil {
		return zero, err
	}
	d := newDecoder()
	if value := decode(d, source); d.err == nil {
		return value, nil
	}
	return zero, d.err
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
