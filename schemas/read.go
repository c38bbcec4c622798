package schemas

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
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

type yamlReader struct {
	anchors map[*yaml.Node]*node
	// What all aliases so far stand for.
	aliasedSize   Size
	aliasedValues int
}

// readYAML reads every document, without expanding aliases.
func readYAML(text string, v visitor) error {
	if Size(len(text)) > maxYAMLSize {
		return invalid("", "the file is too large: the limits are 512 KiB a task and %v of YAML in all", maxYAMLSize)
	}
	if mostValues(text) > maxYAMLValues {
		return invalid("", "the file is too large: the limits are 512 KiB a task and a million values of YAML in all, "+
			"judged by its punctuation; split it, or write it as JSON")
	}
	r := yamlReader{anchors: map[*yaml.Node]*node{}}
	dec := yaml.NewDecoder(strings.NewReader(text))
	for {
		var source yaml.Node
		if err := dec.Decode(&source); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return explainYAML(err, text)
		}
		doc, err := r.value(source.Content[0], 0)
		if err != nil {
			return err
		}
		if err := v.document(doc); err != nil {
			return err
		}
	}
}

func (r *yamlReader) value(source *yaml.Node, depth int) (n *node, err error) {
	switch {
	case depth > maxDepth:
		return nil, tooDeep(source.Line)
	case source.Kind == yaml.AliasNode:
		return r.alias(source)
	case source.Kind == yaml.SequenceNode:
		n, err = r.list(source, depth)
	case source.Kind == yaml.MappingNode:
		n, err = r.mapping(source, depth)
	default:
		n, err = yamlScalar(source)
	}
	if source.Anchor != "" {
		r.anchors[source] = n
	}
	source.Content = nil // frees the parser's copy as ours grows
	return n, err
}

func (r *yamlReader) alias(source *yaml.Node) (*node, error) {
	n := r.anchors[source.Alias]
	if n == nil {
		return nil, faultAt(source.Line, "the alias "+quote("*"+source.Value)+" refers to a value that holds it")
	}
	r.aliasedSize += Size(n.size)
	if r.aliasedValues += n.count; r.aliasedSize > maxFileSize || r.aliasedValues > maxYAMLValues {
		return nil, faultAt(source.Line, "the file is too large: its aliases expand to more than "+maxFileSize.String()+" or a million values")
	}
	return n, nil
}

func (r *yamlReader) list(source *yaml.Node, depth int) (*node, error) {
	n := &node{kind: list, line: source.Line, batch: depth == 0}
	for _, item := range source.Content {
		value, err := r.value(item, depth+1)
		if err != nil {
			return nil, err
		}
		if err := n.add(nil, value); err != nil {
			return nil, err
		}
	}
	return n, nil
}

func (r *yamlReader) mapping(source *yaml.Node, depth int) (*node, error) {
	n := &node{kind: mapping, line: source.Line}
	var bases []*node
	for i := 0; i < len(source.Content); i += 2 {
		key, err := r.value(source.Content[i], depth+1)
		if err != nil {
			return nil, err
		}
		value, err := r.value(source.Content[i+1], depth+1)
		switch merges := source.Content[i].Tag == "!!merge"; {
		case err != nil:
		case merges && value.kind == list:
			bases = append(bases, value.values...)
		case merges:
			bases = append(bases, value)
		case key.kind == list || key.kind == mapping:
			err = faultAt(key.line, "a key cannot be "+key.kind.String()+"; put text that starts with a bracket in quotes")
		default:
			err = n.add(newScalar(key.line, key.text, jsonString(key.text)), value)
		}
		if err != nil {
			return nil, err
		}
	}
	return n, n.merge(bases)
}

// merge applies "<<": it adds each key of bases that n does not have yet.
func (n *node) merge(bases []*node) error {
	has := map[string]bool{}
	for _, key := range n.keys {
		has[key.text] = true
	}
	for _, base := range bases {
		if base.kind != mapping {
			return faultAt(base.line, "<< merges maps, and this is "+base.kind.String())
		}
		for i, key := range base.keys {
			if has[key.text] {
				continue
			}
			has[key.text] = true
			if err := n.add(key, base.values[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

var (
	yamlFault = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	tabIndent = regexp.MustCompile(`(?m)^ *\t`)
)

// explainYAML adds to the parser's words the slip that usually lies behind them.
func explainYAML(err error, text string) error {
	reason, line := err.Error(), 0
	if m := yamlFault.FindStringSubmatch(reason); m != nil {
		reason = reason[len(m[0]):]
		line, _ = strconv.Atoi(m[1]) // 0 where the parser names no line
	}
	switch {
	case strings.Contains(reason, "exceeded max depth"):
		return tooDeep(line)
	case strings.Contains(text, ":\u00a0"), strings.Contains(text, "\n\u00a0"):
		reason += "; replace the no-break spaces, which come with text copied from a web page"
	case strings.Contains(reason, "mapping values are not allowed"):
		reason += `; check the indentation, and put a value that holds ": " in quotes`
	case strings.Contains(reason, "alphabetic or numeric"), strings.Contains(reason, "unknown anchor"):
		reason += `; put a value that starts with * or & in quotes`
	case strings.Contains(reason, "unknown escape"), strings.Contains(reason, "hexdecimal"):
		reason += `; put a value that holds \ in single quotes`
	case strings.Contains(reason, "cannot start any token") && tabIndent.MatchString(text):
		reason += "; indent with spaces, not tabs"
	}
	return faultAt(line, "not valid YAML: "+reason)
}

var (
	// Leading zeros are left out on purpose: YAML versions disagree on whether
	// 010 is eight or ten, and whoever wrote a postcode meant neither.
	decimalPattern = regexp.MustCompile(`^(?:\+|(-))?(0|[1-9]\d*(?:_\d+)*)?(?:\.(\d*))?([eE][-+]?\d+)?$`)
	radixPattern   = regexp.MustCompile(`^[-+]?0[xob][0-9a-fA-F_]{1,256}$`)
)

// yamlScalar works out a scalar's JSON from its text. The parser's own values
// would round big numbers and turn dates into times.
func yamlScalar(source *yaml.Node) (*node, error) {
	text := source.Value
	literal := jsonString(text)
	switch tag := source.ShortTag(); tag {
	case "!!null":
		literal = "null"
	case "!!bool":
		if word := strings.ToLower(text); word == "true" || word == "false" {
			literal = word
		}
	case "!!int", "!!float":
		literal = cmp.Or(jsonNumber(text), literal)
		if word := strings.ToLower(strings.TrimLeft(text, "+-")); word == ".inf" || word == ".nan" {
			literal = ""
		}
	case "!!str":
		if source.Style == 0 { // unquoted, so perhaps a number too large for the parser
			literal = cmp.Or(jsonNumber(text), literal)
		}
	case "!!timestamp", "!!merge":
	default:
		return nil, faultAt(source.Line, "the YAML tag "+quote(tag)+" is not supported; put a value that starts with ! in quotes")
	}
	return newScalar(source.Line, text, literal), nil
}

// jsonNumber spells a YAML number in JSON with every digit kept, or returns "".
func jsonNumber(text string) string {
	if radixPattern.MatchString(text) {
		if n, ok := new(big.Int).SetString(text, 0); ok {
			return n.String()
		}
	}
	m := decimalPattern.FindStringSubmatch(text)
	if m == nil || m[2]+m[3] == "" {
		return ""
	}
	sign, whole, fraction, exponent := m[1], strings.ReplaceAll(m[2], "_", ""), m[3], m[4]
	if strings.Contains(text, ".") {
		fraction = "." + cmp.Or(fraction, "0")
	}
	return sign + cmp.Or(whole, "0") + fraction + exponent
}

func jsonString(text string) string {
	literal, _ := marshal(text) // every string can be encoded
	return htmlUnescaper.Replace(string(literal))
}
