package api

import (
	_ "embed"
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	jsonType   = "application/json"
	linesType  = "application/jsonl"
	bytesType  = "application/octet-stream"
	tarType    = "application/x-tar"
	textType   = "text/plain; charset=utf-8"
	eventsType = "text/event-stream"
)

// overview is what holds for every route. It opens the generated HTTP reference.
//
//go:embed description.md
var overview string

type (
	media     = map[string]*huma.MediaType
	responses = map[string]*huma.Response
)

// humaConfig leaves out huma's defaults: a docs page that loads scripts from
// outside, and a "$schema" member in every answer.
func humaConfig(needsToken bool) huma.Config {
	registry := huma.NewMapRegistry("#/components/schemas/", huma.DefaultSchemaNamer)
	registry.RegisterTypeAlias(reflect.TypeFor[huma.ErrorModel](), reflect.TypeFor[Problem]())
	registry.RegisterTypeAlias(reflect.TypeFor[schemas.File](), reflect.TypeFor[fileForms]())
	registry.RegisterTypeAlias(reflect.TypeFor[schemas.ExitCodes](), reflect.TypeFor[exitCodesForms]())
	registry.RegisterTypeAlias(reflect.TypeFor[schemas.Persist](), reflect.TypeFor[persistForms]())
	registry.RegisterTypeAlias(reflect.TypeFor[schemas.Network](), reflect.TypeFor[networkForms]())
	registry.RegisterTypeAlias(reflect.TypeFor[schemas.Size](), reflect.TypeFor[sizeForms]())
	registry.RegisterTypeAlias(reflect.TypeFor[schemas.Duration](), reflect.TypeFor[durationForms]())
	registry.RegisterTypeAlias(reflect.TypeFor[schemas.Interval](), reflect.TypeFor[durationForms]())

	security := []map[string][]string{{"token": {}}}
	if !needsToken {
		security = append(security, map[string][]string{})
	}
	return huma.Config{
		OpenAPI: &huma.OpenAPI{
			OpenAPI:  "3.1.0",
			Info:     &huma.Info{Title: "Rekindle", Version: "1", Description: overview},
			Security: security,
			Components: &huma.Components{
				Schemas:         registry,
				SecuritySchemes: map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}},
			},
		},
		Formats:       huma.DefaultFormats,
		DefaultFormat: jsonType,
		Transformers:  []huma.Transformer{rewordValidation},
	}
}

// serveDescription stands in for huma's handler, whose cache is not safe for concurrent requests.
func serveDescription(description *huma.OpenAPI) http.HandlerFunc {
	for name, schema := range description.Components.Schemas.Map() {
		refine(name, schema)
	}
	encode := sync.OnceValues(func() ([]byte, error) { return json.Marshal(description) })
	return func(w http.ResponseWriter, _ *http.Request) {
		data, err := encode()
		if err != nil {
			Problemf(http.StatusInternalServerError, "describe the API: %v", err).Write(w)
			return
		}
		w.Header().Set("Content-Type", jsonType)
		_, _ = w.Write(data) // fails only if the caller has gone
	}
}

// refine says of a type what its Go struct cannot.
func refine(name string, schema *huma.Schema) {
	for _, field := range schema.Properties {
		if field.Type == huma.TypeArray {
			field.Nullable = false
		}
	}
	if !slices.Contains([]string{"Task", "Overrides", "SandboxSpec", "SandboxChange", "ForkSpec", "ImageSpec", "SecretSpec", "ScheduleSpec", "Exec"}, name) {
		schema.AdditionalProperties = nil // answers may gain fields, which must not break a generated client
		return
	}
	if name == "SandboxChange" {
		schema.Properties["tags"].AdditionalProperties = &huma.Schema{Type: huma.TypeString, Nullable: true}
	}
	for _, key := range []string{"command", "entrypoint"} {
		if words := schema.Properties[key]; words != nil {
			schema.Properties[key] = &huma.Schema{Description: words.Description, OneOf: []*huma.Schema{listOf(text()), text()}}
		}
	}
}

// withProblems adds the answer that every operation may give.
func (s *server) withProblems(known responses) responses {
	if known == nil {
		known = responses{}
	}
	known["default"] = &huma.Response{Description: "Error", Content: media{problemType: {Schema: schemaOf[Problem](s)}}}
	return known
}

func schemaOf[T any](s *server) *huma.Schema {
	return s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")
}

// document describes a body that people may write by hand.
func document[T any](s *server) *huma.RequestBody {
	return &huma.RequestBody{Required: true, Content: media{jsonType: {Schema: schemaOf[T](s)}, "application/yaml": {Schema: schemaOf[T](s)}}}
}

// answers describes the JSON that a [raw] handler writes.
func answers[T any](s *server, status string) responses {
	return responses{status: {Content: media{jsonType: {Schema: schemaOf[T](s)}}}}
}
