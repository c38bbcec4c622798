package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// markdown renders the description as the manual's HTTP reference.
func markdown(description object) []byte {
	var page strings.Builder
	page.WriteString("<!-- Generated from the OpenAPI description by `go generate ./schemas`. Do not edit. -->\n\n# HTTP reference\n\n")
	page.WriteString(strings.TrimSpace(text(at(description, "info"), "description")) + "\n")

	paths := at(description, "paths")
	for _, section := range []string{"Tasks", "Sandboxes", "Other routes"} {
		fmt.Fprintf(&page, "\n## %s\n", section)
		for _, path := range keys(paths) {
			for _, method := range []string{"post", "get", "put", "patch", "delete"} {
				if operation, ok := at(paths, path)[method].(object); ok && sectionOf(path) == section {
					writeOperation(&page, strings.ToUpper(method)+" "+path, operation)
				}
			}
		}
	}

	page.WriteString("\n## Types\n")
	types := at(description, "components", "schemas")
	for _, name := range keys(types) {
		fmt.Fprintf(&page, "\n### %s\n\n| field | type | meaning |\n| --- | --- | --- |\n", name)
		fields := at(types, name, "properties")
		for _, field := range keys(fields) {
			fmt.Fprintf(&page, "| `%s` | %s | %s |\n", field, typeOf(at(fields, field)), text(at(fields, field), "description"))
		}
	}
	return []byte(page.String())
}

func sectionOf(path string) string {
	switch {
	case strings.HasPrefix(path, "/v1/tasks"):
		return "Tasks"
	case strings.HasPrefix(path, "/v1/sandboxes"):
		return "Sandboxes"
	}
	return "Other routes"
}

func writeOperation(page *strings.Builder, title string, operation object) {
	fmt.Fprintf(page, "\n### %s\n\n%s\n\n", title, strings.TrimSpace(text(operation, "summary")+". "+text(operation, "description")))
	for _, parameter := range objects(operation["parameters"]) {
		if parameter["in"] != "path" || parameter["description"] != nil {
			label := fmt.Sprintf("`%s` (%s; %s)", parameter["name"], parameter["in"], typeOf(at(parameter, "schema")))
			writeItem(page, label, text(parameter, "description"))
		}
	}
	if body, ok := operation["requestBody"].(object); ok {
		writeItem(page, "Body", contentOf(body))
	}
	responses := at(operation, "responses")
	for _, status := range keys(responses) {
		if response := at(responses, status); status != "default" {
			writeItem(page, "**"+status+"**", strings.TrimSuffix(text(response, "description"), ".")+". "+contentOf(response))
		}
	}
}

func writeItem(page *strings.Builder, label, detail string) {
	if detail != "" {
		label += ": " + strings.TrimSpace(detail)
	}
	page.WriteString("- " + label + "\n")
}

// contentOf lists the forms of a body. YAML is left out, since it is only another way to write the JSON.
func contentOf(body object) string {
	content, _ := body["content"].(object)
	var forms []string
	for _, media := range keys(content) {
		switch schema := at(content, media, "schema"); {
		case media == "application/yaml":
		case media == "application/json":
			forms = append(forms, typeOf(schema))
		case schema["$ref"] != nil:
			forms = append(forms, fmt.Sprintf("`%s` of %s", media, typeOf(schema)))
		default:
			forms = append(forms, "`"+media+"`")
		}
	}
	return strings.Join(forms, ", or ")
}

func typeOf(schema object) string {
	if ref := text(schema, "$ref"); ref != "" {
		name := strings.TrimPrefix(ref, "#/components/schemas/")
		return fmt.Sprintf("[%s](#%s)", name, strings.ToLower(name))
	}
	var forms []string
	for _, form := range objects(schema["oneOf"]) {
		forms = append(forms, typeOf(form))
	}
	values, _ := schema["enum"].([]any)
	for _, value := range values {
		forms = append(forms, fmt.Sprintf("`%v`", value))
	}
	if len(forms) > 0 {
		return strings.Join(forms, " or ")
	}
	if items, ok := schema["items"].(object); ok {
		return "list of " + typeOf(items)
	}
	if members, ok := schema["additionalProperties"].(object); ok {
		return "map of " + typeOf(members)
	}
	if fields, ok := schema["properties"].(object); ok {
		return "`{" + strings.Join(keys(fields), ", ") + "}`"
	}
	if nullable, ok := schema["type"].([]any); ok {
		return fmt.Sprintf("%v or null", nullable[0])
	}
	if schema["format"] == "date-time" {
		return "time"
	}
	return cmp.Or(text(schema, "contentEncoding"), text(schema, "type"), "any")
}

func keys(o object) []string { return slices.Sorted(maps.Keys(o)) }

func text(o object, key string) string {
	s, _ := o[key].(string)
	return s
}

func objects(list any) (items []object) {
	values, _ := list.([]any)
	for _, value := range values {
		items = append(items, value.(object))
	}
	return items
}
