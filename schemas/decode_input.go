package schemas

import (
	"bytes"
	"encoding/json"
)

// input writes a value as compact JSON, with its keys in order and its numbers whole.
func (d *decoder) input(f field) json.RawMessage {
	var buf bytes.Buffer
	d.writeJSON(&buf, f.node, f.path)
	return buf.Bytes()
}

// writeJSON does without entries and items, whose paths and lines would cost
// far more than a large input itself.
func (d *decoder) writeJSON(buf *bytes.Buffer, n *node, path string) {
	brackets := "[]"
	switch n.kind {
	case null, scalar:
		if n.literal == "" {
			d.fail(field{n, path}, "JSON has no number %s; put it in quotes", n.text)
		}
		buf.WriteString(n.literal)
		return
	case mapping:
		brackets = "{}"
	}
	buf.WriteByte(brackets[0])
	seen := map[string]int{}
	for i, value := range n.values {
		if i > 0 {
			buf.WriteByte(',')
		}
		if n.kind == mapping {
			key := n.keys[i]
			if line, repeated := seen[key.text]; repeated {
				d.fail(field{key, path}, "duplicate key %s, first given on line %d; keep one", quote(key.text), line)
			}
			seen[key.text] = key.line
			buf.WriteString(key.literal + ":")
		}
		d.writeJSON(buf, value, path)
	}
	buf.WriteByte(brackets[1])
}
