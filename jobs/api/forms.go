package api

import "github.com/danielgtaylor/huma/v2"

func oneOf(forms ...*huma.Schema) *huma.Schema { return &huma.Schema{OneOf: forms} }

func text(values ...any) *huma.Schema { return &huma.Schema{Type: huma.TypeString, Enum: values} }

func binary() *huma.Schema { return &huma.Schema{Type: huma.TypeString, Format: "binary"} }

func listOf(item *huma.Schema) *huma.Schema { return &huma.Schema{Type: huma.TypeArray, Items: item} }

func objectWith(key string, value *huma.Schema) *huma.Schema {
	return &huma.Schema{Type: huma.TypeObject, Properties: map[string]*huma.Schema{key: value}, Required: []string{key}}
}

// These describe the fields of a task whose JSON is not that of their Go struct.
type (
	fileForms      struct{}
	exitCodesForms struct{}
	persistForms   struct{}
	networkForms   struct{}
	sizeForms      struct{}
	durationForms  struct{}
)

func (sizeForms) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeString, Pattern: `^[0-9.]+ *[A-Za-z]+$`, Examples: []any{"512MiB"}}
}

func (durationForms) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeString, Pattern: `^([0-9.]+ *[A-Za-zµμ]+ *)+$|^(0|off)$`, Examples: []any{"90s"}}
}

func (fileForms) Schema(huma.Registry) *huma.Schema {
	ofTask := objectWith("task", text())
	ofTask.Properties["path"], ofTask.Required = text(), []string{"task", "path"}
	return oneOf(text(), objectWith("blob", text()), ofTask)
}

func (exitCodesForms) Schema(huma.Registry) *huma.Schema {
	return oneOf(&huma.Schema{Type: huma.TypeBoolean}, listOf(&huma.Schema{Type: huma.TypeInteger}))
}

func (persistForms) Schema(huma.Registry) *huma.Schema {
	return oneOf(text("all"), listOf(text()))
}

func (networkForms) Schema(huma.Registry) *huma.Schema {
	return oneOf(text("public", "none"), objectWith("allow", listOf(text())))
}
