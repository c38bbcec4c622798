package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"

	"github.com/rekindle-vm/rekindle/schemas"
)

const folder = "../../../../schemas"

func TestFilesAreCurrent(t *testing.T) {
	files, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if got, _ := os.ReadFile(filepath.Join(folder, name)); !bytes.Equal(got, want) {
			t.Errorf("%s is out of date: run `go generate ./schemas`", filepath.Join("schemas", name))
		}
	}
}

func TestTaskSchemaAgreesWithTheParser(t *testing.T) {
	var schema jsonschema.Schema
	if err := json.Unmarshal(read(t, "task.schema.json"), &schema); err != nil {
		t.Fatal(err)
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	for text, valid := range map[string]bool{
		string(read(t, "testdata/full.yaml")):                          true,
		string(read(t, "../jobs/research/task.yaml")):                  true,
		"{image: a, command: echo hi, user: 1000, memory: 128 mb}":     true,
		"{image: a, command: [sleep, 5], env: [A=1], tags: [nightly]}": true,
		"{image: a, secrets: KEY, persist: /srv, network: [public]}":   true,
		"{image: a, stall_timeout: 'off', timeout: 1 hour 30 minutes}": true,
		"{image: a, x-shared: {}, retry_on_exit: true, network: none}": true,

		"{command: [a]}":                      false,
		"{image: a, memroy: 1GiB}":            false,
		"{image: a, memory: 128}":             false,
		"{image: a, memory: '128'}":           false,
		"{image: a, timeout: '60'}":           false,
		"{image: a, id: a.b}":                 false,
		"{image: a, on_oom: ignore}":          false,
		"{image: a, network: host}":           false,
		"{image: a, persist: srv}":            false,
		"{image: a, files: {f: {path: ./f}}}": false,
	} {
		var document any
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			t.Fatal(err)
		}
		_, parseErr := schemas.ParseTasks([]byte(text))
		if schemaErr := resolved.Validate(document); (parseErr == nil) != valid || (schemaErr == nil) != valid {
			t.Errorf("%s\nshould be valid: %v; the parser says %v, and the schema %v", text, valid, parseErr, schemaErr)
		}
	}
}

func read(t *testing.T, name string) []byte {
	data, err := os.ReadFile(filepath.Join(folder, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}
