package schemas

import (
	"bytes"
	"encoding/json"
	"regexp"
)

// MaxParseCost is the most that [ParseCost] returns. The limits on a file keep the true cost below it.
const MaxParseCost = 216 * MiB

// The optional NUL lets these match UTF-16 too.
var (
	yamlAnchor = regexp.MustCompile(`&\x00?[\w-]`)
	yamlAlias  = regexp.MustCompile(`\*\x00?[\w-]`)
)

// ParseCost estimates how much memory it takes to parse data and to keep the
// result. It allocates almost nothing itself.
func ParseCost(data []byte) Size {
	const (
		perByte    = 6
		perValue   = 200
		perTask    = 1500
		forAliases = 64 * MiB
	)
	// A task has a key, or is an alias.
	mostTasks := min(bytes.Count(data, []byte(":"))+bytes.Count(data, []byte("*")), maxTasks)
	cost := Size(perByte*len(data) + perValue*mostValues(data) + perTask*mostTasks)
	if yamlAnchor.Match(data) && yamlAlias.Match(data) && !json.Valid(data) {
		cost += forAliases
	}
	return min(cost, MaxParseCost)
}

// mostValues bounds the number of keys and values in JSON or YAML, without
// parsing it. Each but the first needs a mark, and one mark can stand for a key
// and its empty value. A comment takes the memory of two values, and an anchor of one.
func mostValues[T string | []byte](text T) int {
	count := 1
	for i := range len(text) {
		switch text[i] {
		case ',', ':', '?', '{', '#':
			count += 2
		case '[', '&':
			count++
		case '-':
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' { // not within a word
				count++
			}
		}
	}
	return count
}
