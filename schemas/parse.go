package schemas

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// ParseTasks reads tasks as people write them: JSON, JSON Lines or YAML; one
// task, a list of them or several documents; in UTF-8 or UTF-16. It returns
// valid tasks, with defaults not filled in, or an error that holds a [*FieldError].
func ParseTasks(data []byte) ([]Task, error) {
	sources, err := readTasks(data)
	if err != nil {
		return nil, err
	}
	tasks := make([]Task, len(sources))
	owners := map[string]int{}
	for i, source := range sources {
		d := newDecoder()
		tasks[i] = d.task(source)
		id := tasks[i].ID
		if first, used := owners[id]; used && id != "" {
			d.report(invalid("id", "%s is also the id of task %d; give each task its own", quote(id), first+1))
		}
		owners[id] = i
		if d.err != nil && len(sources) > 1 {
			return nil, fmt.Errorf("task %d: %w", i+1, d.err)
		} else if d.err != nil {
			return nil, d.err
		}
	}
	return tasks, nil
}

// readTasks returns one node for each task.
func readTasks(data []byte) ([]*node, error) {
	docs, err := readDocuments(data)
	if err != nil {
		return nil, err
	}
	var tasks []*node
	for _, doc := range docs {
		if doc.kind == list {
			tasks = append(tasks, doc.values...)
		} else if doc.kind != null {
			tasks = append(tasks, doc)
		}
		if len(tasks) > maxTasks {
			return nil, faultAt(doc.line, tooMany)
		}
	}
	if len(tasks) == 0 {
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
	case len(docs) == 0 || docs[0].kind == null:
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
	if tasks, err := readTasks(data); err != nil {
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
