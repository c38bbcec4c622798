package main

import "strings"

// extract copies one of the description's types, with those it refers to as its $defs.
func extract(types object, name string) object {
	c := copier{types: types, defs: object{}}
	schema := c.copy(types[name]).(object)
	schema["$schema"], schema["title"] = "https://json-schema.org/draft/2020-12/schema", "Rekindle "+name
	if len(c.defs) > 0 {
		schema["$defs"] = c.defs
	}
	return schema
}

type copier struct{ types, defs object }

func (c copier) copy(value any) any {
	switch value := value.(type) {
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = c.copy(item)
		}
		return items
	case object:
		members := object{}
		for key, member := range value {
			members[key] = c.copy(member)
		}
		if ref, ok := value["$ref"].(string); ok {
			name := strings.TrimPrefix(ref, "#/components/schemas/")
			members["$ref"], c.defs[name] = "#/$defs/"+name, c.copy(c.types[name])
		}
		if format := value["format"]; format == "int64" || format == "int32" {
			delete(members, "format") // OpenAPI's own, which strict validators refuse
		}
		return members
	}
	return value
}

// allowHandwriting adds the forms that a task file may use and the API's stored form does not.
func allowHandwriting(task object) {
	typed := func(name string) object { return object{"type": name} }
	scalar := object{"anyOf": []any{typed("string"), typed("number"), typed("boolean")}}
	list := object{"type": "array", "items": scalar}
	pairs := object{"type": "object", "additionalProperties": scalar}
	local := object{"type": "object", "properties": object{"from": typed("string")}, "required": []any{"from"}, "additionalProperties": false}

	fields := at(task, "properties")
	for name, forms := range map[string][]any{
		"id": {typed("integer")}, "user": {typed("integer")},
		"command": {list}, "entrypoint": {list}, "network": {list},
		"env": {pairs, list}, "tags": {pairs, list},
		"secrets": {typed("string")}, "persist": {object{"type": "string", "pattern": "^/"}},
	} {
		stored := at(fields, name)
		fields[name] = object{"description": stored["description"], "anyOf": append([]any{stored}, forms...)}
		delete(stored, "description")
	}
	file := at(fields, "files", "additionalProperties")
	file["oneOf"] = append(file["oneOf"].([]any), local)
	task["patternProperties"] = object{"^x-": true}
}
