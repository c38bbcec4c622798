package schemas

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

// This file is the stored form of a task: one spelling for each value, and
// unknown keys ignored. What people write is read by [ParseTasks].

// marshal is json.Marshal without the escapes that make JSON safe inside HTML.
func marshal(v any) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}

// htmlUnescaper undoes those escapes. An escaped backslash maps to itself, so
// that the text after it is not taken for one.
var htmlUnescaper = strings.NewReplacer(
	`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&", `\u2028`, "\u2028", `\u2029`, "\u2029")

// UnmarshalJSON gives Input back as it was before json.Marshal escaped it.
func (t *Task) UnmarshalJSON(data []byte) error {
	type fields Task
	if err := json.Unmarshal(data, (*fields)(t)); err != nil || t.Input == nil {
		return err
	}
	var input bytes.Buffer
	if err := json.Compact(&input, t.Input); err != nil {
		return err
	}
	t.Input = json.RawMessage(htmlUnescaper.Replace(input.String()))
	return nil
}

type fileSource struct {
	Blob string `json:"blob,omitempty"`
	From string `json:"from,omitempty"`
	Task string `json:"task,omitempty"`
	Path string `json:"path,omitempty"`
}

// MarshalJSON writes the text, {"blob": DIGEST}, {"from": PATH} or {"task": ID, "path": PATH}.
func (f File) MarshalJSON() ([]byte, error) {
	if f.isText() {
		return marshal(f.Text)
	}
	return marshal(fileSource{Blob: f.Blob, From: f.From, Task: f.Task, Path: f.Path})
}

// UnmarshalJSON reads what MarshalJSON writes.
func (f *File) UnmarshalJSON(data []byte) error {
	*f = File{}
	if !bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, &f.Text)
	}
	var source fileSource
	err := json.Unmarshal(data, &source)
	f.Blob, f.From, f.Task, f.Path = source.Blob, source.From, source.Task, source.Path
	return err
}

// IsZero reports whether e selects no code.
func (e ExitCodes) IsZero() bool { return !e.Any && len(e.Codes) == 0 }

// MarshalJSON writes true, false or the list of codes.
func (e ExitCodes) MarshalJSON() ([]byte, error) {
	if e.Any || len(e.Codes) == 0 {
		return marshal(e.Any)
	}
	return marshal(e.Codes)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (e *ExitCodes) UnmarshalJSON(data []byte) error {
	*e = ExitCodes{}
	if bytes.HasPrefix(data, []byte("[")) {
		return json.Unmarshal(data, &e.Codes)
	}
	return json.Unmarshal(data, &e.Any)
}

// IsZero reports whether p is "all".
func (p Persist) IsZero() bool { return len(p.Folders) == 0 }

// MarshalJSON writes "all" or the list of folders.
func (p Persist) MarshalJSON() ([]byte, error) {
	if p.IsZero() {
		return marshal("all")
	}
	return marshal(p.Folders)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (p *Persist) UnmarshalJSON(data []byte) error {
	*p = Persist{}
	if string(data) == `"all"` {
		return nil
	}
	return json.Unmarshal(data, &p.Folders)
}

type allowList struct {
	Allow []string `json:"allow"`
}

// MarshalJSON writes "public", "none" or {"allow": [...]}.
func (n Network) MarshalJSON() ([]byte, error) {
	switch {
	case n.None:
		return marshal("none")
	case n.Allow == nil:
		return marshal("public")
	}
	return marshal(allowList{Allow: n.Allow})
}

// UnmarshalJSON reads what MarshalJSON writes.
func (n *Network) UnmarshalJSON(data []byte) error {
	*n = Network{None: string(data) == `"none"`}
	if n.None || string(data) == `"public"` || string(data) == "null" {
		return nil
	}
	var list allowList
	// A policy that cannot be read must not pass for the zero value, which is public.
	if err := json.Unmarshal(data, &list); err != nil || list.Allow == nil {
		return fmt.Errorf(`read network %s: want "public", "none" or {"allow": [...]}`, quote(string(data)))
	}
	n.Allow = list.Allow
	return nil
}

// sameJSON reports whether two values encode as the same JSON, whatever its layout and the order of its keys.
func sameJSON(a, b any) bool {
	plainA, errA := plain(a)
	plainB, errB := plain(b)
	return errA == nil && errB == nil && reflect.DeepEqual(plainA, plainB)
}

// plain returns v as maps and lists, with numbers as written.
func plain(v any) (value any, err error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	err = dec.Decode(&value)
	return value, err
}
