package schemas

import (
	"cmp"
	"math/big"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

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
