// Command schemagen writes the API's OpenAPI description into the working folder,
// with a JSON Schema, cut from it, for each type that users handle on its own.
// It also renders the description as the manual's HTTP reference.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/rekindle-vm/rekindle/jobs/api"
)

type object = map[string]any

// standalone maps the files to the description's names of their types.
var standalone = map[string]string{
	"task.schema.json":         "Task",
	"status.schema.json":       "Status",
	"event.schema.json":        "Event",
	"sandbox-spec.schema.json": "SandboxSpec",
	"sandbox.schema.json":      "Sandbox",
}

func main() {
	files, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	for name, content := range files {
		if err := os.WriteFile(name, content, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

func generate() (map[string][]byte, error) {
	answer := httptest.NewRecorder()
	api.New(nil, api.Config{}).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "http://localhost/openapi.json", nil))
	var description object
	if err := json.Unmarshal(answer.Body.Bytes(), &description); err != nil || answer.Code != http.StatusOK {
		return nil, fmt.Errorf("read the description: the server answered %d: %.200s", answer.Code, answer.Body)
	}
	documents := object{"openapi.json": description}
	for file, name := range standalone {
		documents[file] = extract(at(description, "components", "schemas"), name)
	}
	allowHandwriting(at(documents, "task.schema.json"))

	files := map[string][]byte{"../docs/reference/http.md": markdown(description)}
	for name, document := range documents {
		var text bytes.Buffer
		enc := json.NewEncoder(&text)
		enc.SetEscapeHTML(false)
		enc.SetIndent("", "  ")
		if err := enc.Encode(document); err != nil {
			return nil, fmt.Errorf("encode %s: %w", name, err)
		}
		files[name] = text.Bytes()
	}
	return files, nil
}

func at(o object, path ...string) object {
	for _, key := range path {
		o = o[key].(object)
	}
	return o
}
