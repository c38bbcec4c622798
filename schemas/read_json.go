package schemas

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
)

// jsonSyntaxError marks text that is not JSON, and so may yet be YAML.
type jsonSyntaxError struct{ *FieldError }

type jsonReader struct {
	visitor
	dec  *json.Decoder
	text string
	pos  int // where the last token ended
	line int // of the last token
}

// isJSON reports whether text is any number of values, one after another.
func isJSON(text string) bool {
	var value json.RawMessage
	for dec := json.NewDecoder(strings.NewReader(text)); ; {
		if err := dec.Decode(&value); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

// readJSON reads any number of values, one after another.
func readJSON(text string, v visitor) error {
	r := jsonReader{visitor: v, dec: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	r.dec.UseNumber()
	for strings.TrimLeft(text[r.pos:], " \t\n") != "" {
		doc, err := r.value(0)
		if err != nil {
			return err
		}
		if err := v.document(doc); err != nil {
			return err
		}
	}
	return nil
}

// token returns the next token and its spelling.
func (r *jsonReader) token() (json.Token, string, error) {
	start := len(r.text) - len(strings.TrimLeft(r.text[r.pos:], " \t\n,:"))
	if start < len(r.text) {
		r.line += strings.Count(r.text[r.pos:start], "\n")
	}
	token, err := r.dec.Token()
	if err != nil {
		return nil, "", r.explain(err, start)
	}
	r.pos = int(r.dec.InputOffset())
	return token, r.text[start:r.pos], nil
}

var (
	// Other languages' JSON writers let these through, and YAML would take them for text.
	foreignToken  = regexp.MustCompile(`^(?:(?:NaN|-?Infinity|None|undefined)\b|//|/\*)`)
	trailingComma = regexp.MustCompile(`^\s*,\s*[\]}]`)
)

// explain says what is wrong with the token at start.
func (r *jsonReader) explain(err error, start int) error {
	reason := err.Error()
	switch foreign := foreignToken.FindString(r.text[start:]); {
	case strings.HasPrefix(foreign, "/"):
		return faultAt(r.line, "not valid JSON: it has no comments; remove this one")
	case foreign != "":
		return faultAt(r.line, "not valid JSON: it has no "+foreign+"; write null, or a text in quotes")
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		reason = "it ends too early; a closing quote or bracket is missing"
	case trailingComma.MatchString(r.text[r.pos:]):
		reason = "remove the comma before the closing bracket"
	}
	return jsonSyntaxError{&FieldError{Line: r.line, Reason: "not valid JSON: " + reason}}
}

func (r *jsonReader) value(depth int) (*node, error) {
	if depth > maxDepth {
		return nil, tooDeep(r.line)
	}
	token, literal, err := r.token()
	if err != nil {
		return nil, err
	}
	if text, ok := token.(string); ok {
		return newScalar(r.line, text, htmlUnescaper.Replace(literal)), nil
	}
	switch literal {
	case "[":
		return r.fill(&node{kind: list, line: r.line, batch: r.batch && depth == 0}, depth)
	case "{":
		return r.fill(&node{kind: mapping, line: r.line}, depth)
	}
	return newScalar(r.line, literal, literal), nil
}

// fill reads the members of n and its closing bracket. Those of a batch go to
// the visitor, and leave it empty.
func (r *jsonReader) fill(n *node, depth int) (_ *node, err error) {
	for r.dec.More() {
		var key, value *node
		if n.kind == mapping {
			if key, err = r.value(depth + 1); err != nil {
				return nil, err
			}
		}
		if value, err = r.value(depth + 1); err != nil {
			return nil, err
		}
		if n.batch {
			err = r.visit(value)
		} else {
			err = n.add(key, value)
		}
		if err != nil {
			return nil, err
		}
	}
	_, _, err = r.token()
	return n, err
}

// The YAML parser builds a whole document before any of it can be checked, at
// 160 bytes a value. So YAML has lower limits than JSON, which are checked first.
const (
	maxYAMLSize   = 4 * MiB
	maxYAMLValues = 1_000_000
)
