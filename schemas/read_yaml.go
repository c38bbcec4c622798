package schemas

import (
	"cmp"
	"errors"
	"io"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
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
