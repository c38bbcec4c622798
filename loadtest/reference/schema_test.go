package reference

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
)

// load reads a file of the folder schemas. An OpenAPI description's types are renamed to where JSON Schema has them.
func load[T any](name string) (value T) {
	text := strings.ReplaceAll(string(must(os.ReadFile(filepath.Join(root, "schemas", name)))), "#/components/schemas/", "#/$defs/")
	check(json.Unmarshal([]byte(text), &value))
	return value
}

// validate is stricter than the schema, which leaves room for later fields: here each must be described.
func validate(t *testing.T, what string, schema *jsonschema.Schema, data []byte) {
	t.Helper()
	schema = schema.CloneSchemas()
	closeObject(schema)
	for _, def := range schema.Defs {
		closeObject(def)
	}
	var document any
	err := json.Unmarshal(data, &document)
	if err == nil {
		err = must(schema.Resolve(nil)).Validate(document)
	}
	if err != nil {
		t.Errorf("%s: %v, in %s", what, err, data)
	}
}

func closeObject(schema *jsonschema.Schema) {
	if schema.Properties != nil {
		schema.AdditionalProperties = &jsonschema.Schema{Not: &jsonschema.Schema{}}
	}
}
