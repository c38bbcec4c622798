package schemas

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 16 * MiB
	maxTasks    = 100_000
	tooMany     = "too many tasks: the limit is 100,000 at once"
)

var (
	// Flow-style YAML starts with a bracket too, but rarely quotes its first key.
	maybeJSON   = regexp.MustCompile(`^\s*[\[{]`)
	surelyJSON  = regexp.MustCompile(`^[\s\[]*(\{\s*)?("|$)`)
	jsonComment = regexp.MustCompile(`^\s*/[/*]`)

	// A byte-order mark starts a line where files were joined.
	lineEnds = strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\n", "\n", "\r", "\n")
)

// A visitor is given each document as it is read, so that a file of many need
// not be in memory at once.
type visitor struct {
	// batch has it given a list's elements in place of the list.
	batch bool
	// visit ends the reading by returning an error, or errEnough.
	visit func(*node) error
}

var errEnough = errors.New("the rest need not be read")

// document leaves out an empty one.
func (v visitor) document(doc *node) error {
	switch {
	case doc.kind == null:
		return nil
	case doc.kind != list || !v.batch:
		return v.visit(doc)
	}
	for _, value := range doc.values {
		if err := v.visit(value); err != nil {
			return err
		}
	}
	return nil
}

// readDocuments is for text that should hold one document. It stops at a second.
func readDocuments(data []byte) ([]*node, error) { return readFirstTwo(data, false) }

func readFirstTwo(data []byte, batch bool) (docs []*node, err error) {
	err = read(data, visitor{batch, func(doc *node) error {
		if docs = append(docs, doc); len(docs) == 2 {
			return errEnough
		}
		return nil
	}})
	return docs, err
}

// read reads JSON or YAML. Valid JSON never goes to the YAML parser, which
// refuses some of it and changes the meaning of some more.
func read(data []byte, v visitor) error {
	text, err := decodeText(data)
	switch {
	case err != nil:
	case jsonComment.MatchString(text):
		err = faultAt(1, "JSON has no comments, and YAML's start with #; remove this one")
	case !maybeJSON.MatchString(text):
		err = readYAML(text, v)
	case isJSON(text):
		err = readJSON(text, v)
	default:
		err = readBracketed(text, v)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// readBracketed reads text that is either flow-style YAML or faulty JSON.
func readBracketed(text string, v visitor) error {
	jsonErr := readJSON(text, visitor{v.batch, func(*node) error { return nil }})
	syntax, malformed := errors.AsType[jsonSyntaxError](jsonErr)
	if jsonErr != nil && !malformed {
		return jsonErr
	}
	err := readYAML(text, v)
	if malformed && err != nil && !errors.Is(err, errEnough) && surelyJSON.MatchString(text) {
		return syntax.FieldError
	}
	return err
}

// decodeText returns a file as UTF-8 with plain line ends, however it was saved.
func decodeText(data []byte) (string, error) {
	if Size(len(data)) > maxFileSize {
		return "", invalid("", "the file is too large: the limits are 512 KiB a task and %v in all", maxFileSize)
	}
	// With no byte-order mark, UTF-16 shows in its first character, which is ASCII.
	fallback := transform.Transformer(transform.Nop)
	if i := bytes.IndexByte(data, 0); i == 0 {
		fallback = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	} else if i == 1 {
		fallback = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	}
	// UTF-8's mark goes first, since its decoder would paper over invalid bytes.
	data, _, err := transform.Bytes(unicode.BOMOverride(fallback), bytes.TrimPrefix(data, []byte("\ufeff")))
	if err != nil {
		return "", invalid("", "decode text: %v", err)
	}
	text := lineEnds.Replace(strings.TrimLeft(string(data), "\ufeff"))
	return unfence(text), checkEncoding(text)
}

// unfence drops the Markdown code fence in which models and chats wrap a file.
// Lines keep their numbers.
func unfence(text string) string {
	const fence = "```"
	first, rest, _ := strings.Cut(text, "\n")
	if body, closed := strings.CutSuffix(strings.TrimRight(rest, " \n"), fence); closed && strings.HasPrefix(first, fence) {
		return "\n" + body
	}
	return text
}

func checkEncoding(text string) error {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.Contains(line, "\x00") {
			return faultAt(number, "a NUL byte: a task is JSON or YAML text, in UTF-8 or UTF-16")
		}
		if !utf8.ValidString(line) {
			return faultAt(number, "the text is not UTF-8 or UTF-16; save the file as UTF-8")
		}
	}
	return nil
}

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
