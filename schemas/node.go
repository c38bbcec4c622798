package schemas

import "fmt"

// maxDepth bounds the nesting of lists and maps.
const maxDepth = 100

type kind uint8

const (
	null kind = iota
	scalar
	list
	mapping
)

func (k kind) String() string {
	return [...]string{null: "empty", scalar: "a single value", list: "a list", mapping: "a map"}[k]
}

// node is a value as it was written, in JSON or in YAML. It keeps what decoding
// into Go values loses: lines, the order and repeats of keys, and the spelling
// of numbers. YAML aliases share nodes, so a node may stand for far more than
// it occupies; size, count and depth are those of the whole expansion.
type node struct {
	kind kind
	// batch marks a document that is a list: of tasks, each with a limit of its own.
	batch bool
	line  int

	text    string // of a scalar: without quotes and escapes, and "1.10" for 1.10
	literal string // of a null or a scalar: as JSON; "" if JSON cannot say it

	keys   []*node // of a mapping, one for each value
	values []*node // of a list or a mapping

	size, count, depth int // count is of the keys and values within it
}

func newScalar(line int, text, literal string) *node {
	n := &node{kind: scalar, line: line, text: text, literal: literal, size: len(text)}
	if literal == "null" {
		n.kind = null
	}
	return n
}

// add appends to a list, or with a key to a mapping, and refuses to outgrow a task.
func (n *node) add(key, value *node) error {
	if key != nil {
		n.keys = append(n.keys, key)
		n.size += key.size + 1
		n.count++
	}
	n.values = append(n.values, value)
	n.size += value.size + 1
	n.count += value.count + 1
	n.depth = max(n.depth, value.depth+1)
	switch {
	case n.depth > maxDepth:
		return tooDeep(n.line)
	case n.batch && len(n.values) > maxTasks:
		return faultAt(value.line, tooMany)
	case !n.batch && n.size > MaxTaskBytes:
		return faultAt(n.line, tooLarge)
	}
	return nil
}

// faultAt reports a fault in the text, which belongs to no field.
func faultAt(line int, reason string) error { return &FieldError{Line: line, Reason: reason} }

func tooDeep(line int) error {
	return faultAt(line, fmt.Sprintf("lists and maps are nested too deeply: the limit is %d levels", maxDepth))
}
