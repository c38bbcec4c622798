package schemas

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
)

// decoder turns nodes into the values of fields. It keeps the first fault and
// goes on with zero values, so that callers check once, at the end.
type decoder struct {
	lines map[string]int // where each field seen so far was written
	err   error
}

func newDecoder() *decoder { return &decoder{lines: map[string]int{}} }

// field is a node and its path in the document.
type field struct {
	*node
	path string
}

func (d *decoder) fail(f field, format string, args ...any) {
	if d.err == nil {
		d.err = &FieldError{Field: f.path, Line: f.line, Reason: fmt.Sprintf(format, args...)}
	}
}

// report keeps a fault that validation found, with the line of its field, or
// else of the nearest field around it.
func (d *decoder) report(err error) {
	fault, ok := errors.AsType[*FieldError](err)
	if !ok || d.err != nil {
		return
	}
	path := fault.Field
	for path != "" && d.lines[path] == 0 {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	fault.Line = d.lines[path]
	d.err = fault
}

// expect reports whether f is of the kind, and fails with what is wanted if not.
func (d *decoder) expect(f field, k kind, want string) bool {
	switch f.kind {
	case k:
		return true
	case scalar:
		d.fail(f, "must be %s, not %s", want, quote(f.text))
	default:
		d.fail(f, "must be %s, but is %v", want, f.kind)
	}
	return false
}

// items yields a list's elements. Any other value counts as a list of itself.
func (d *decoder) items(f field) iter.Seq[field] {
	return func(yield func(field) bool) {
		if f.kind != list {
			yield(f)
			return
		}
		for i, value := range f.values {
			item := field{value, element(f.path, i)}
			d.lines[item.path] = item.line
			if d.err != nil || !yield(item) {
				return
			}
		}
	}
}

// entries yields a mapping's keys and values. A value has its key's line.
func (d *decoder) entries(f field) iter.Seq2[string, field] {
	return func(yield func(string, field) bool) {
		seen := map[string]int{}
		for i, key := range f.keys {
			value := *f.values[i]
			value.line = key.line
			entry := field{&value, child(f.path, key.text)}
			d.once(seen, key.text, entry)
			if d.err != nil || !yield(key.text, entry) {
				return
			}
		}
	}
}

// once notes where key was written, and fails if it was written before.
func (d *decoder) once(seen map[string]int, key string, f field) {
	if line, repeated := seen[key]; repeated {
		d.fail(f, "duplicate key, first given on line %d; keep one", line)
	}
	seen[key], d.lines[f.path] = f.line, f.line
}

// text returns any scalar as it was written: 1.10 stays "1.10", and 007 "007".
func (d *decoder) text(f field) string {
	d.expect(f, scalar, "a text")
	return f.text
}

// word returns a scalar in the form in which keywords are compared.
func word(f field) string { return strings.ToLower(strings.TrimSpace(f.text)) }

func (d *decoder) texts(f field) []string {
	var texts []string
	for item := range d.items(f) {
		if item.kind == mapping && f.kind == list {
			d.fail(item, `must be a text, but is a map; put a value that holds ": " or braces in quotes`)
		}
		texts = append(texts, d.text(item))
	}
	return texts
}

var zeroFraction = regexp.MustCompile(`\.0+$`)

// integer also takes "2" and 2.0, which scripts and spreadsheets write.
func (d *decoder) integer(f field) int {
	if !d.expect(f, scalar, "a whole number") {
		return 0
	}
	n, err := strconv.Atoi(zeroFraction.ReplaceAllString(word(f), ""))
	if errors.Is(err, strconv.ErrRange) {
		d.fail(f, "%s is out of range", quote(f.text))
	} else if err != nil {
		d.fail(f, "must be a whole number, not %s", quote(f.text))
	}
	return n
}

// integers is never nil.
func (d *decoder) integers(f field) []int {
	numbers := []int{}
	for item := range d.items(f) {
		numbers = append(numbers, d.integer(item))
	}
	return numbers
}

func (d *decoder) size(f field) Size {
	d.expect(f, scalar, "a size such as 128MiB")
	size, err := ParseSize(f.text)
	if err != nil {
		d.fail(f, "%v", err)
	}
	return size
}

func (d *decoder) duration(f field) Duration {
	d.expect(f, scalar, "a duration such as 90s")
	duration, err := ParseDuration(f.text)
	if err != nil {
		d.fail(f, "%v", err)
	}
	return duration
}

// nonZero refuses a written zero, which a spec would mistake for "unset".
func nonZero[T comparable](d *decoder, f field, decode func(field) T) T {
	var zero T
	value := decode(f)
	if value == zero {
		d.fail(f, "cannot be %s; leave the field out to get its default", quote(f.text))
	}
	return value
}

func (d *decoder) time(f field) time.Time {
	t, err := ParseTime(d.text(f))
	if err != nil {
		d.fail(f, "%v", err)
	}
	return t
}

func (d *decoder) interval(f field) Interval { return cmp.Or(Interval(d.durationOrOff(f)), Off) }

// setters holds, for each key that a map may have, what to do with its value.
type setters map[string]func(field)

// with adds more to s, and returns s.
func (s setters) with(more setters) setters {
	maps.Copy(s, more)
	return s
}

// record decodes a mapping with fixed keys. An empty value leaves its field unset.
func (d *decoder) record(f field, known setters) {
	seen := map[string]int{}
	for key, value := range d.entries(f) {
		if f.path == "" && strings.HasPrefix(strings.ToLower(key), "x-") {
			continue // as in Compose: a place to define YAML anchors
		}
		name := known.lookUp(key)
		if name == "" {
			d.fail(value, "unknown key; %s", known.suggest(key))
			return
		}
		value.path = child(f.path, name)
		d.once(seen, name, value)
		if value.kind != null {
			known[name](value)
		}
	}
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes max_memory, MAX_MEMORY, maxMemory and max-memory one key.
func fold(key string) string { return separators.Replace(strings.ToLower(key)) }

func (s setters) lookUp(key string) string {
	if s[key] != nil {
		return key
	}
	key = fold(key)
	for name := range s {
		if fold(name) == key {
			return name
		}
	}
	return ""
}

// synonyms are other tools' names for our keys, folded.
var synonyms = map[string]string{
	"args": "command", "cmd": "command", "run": "command", "script": "command",
	"environment": "env", "workingdir": "workdir", "cwd": "workdir", "volumes": "files",
	"cpu": "vcpus", "cpus": "vcpus", "mem": "memory", "memlimit": "memory", "ram": "memory",
	"name": "id", "taskid": "id", "labels": "tags", "networkmode": "network", "maxretries": "retries",
	"depends": "after", "dependson": "after", "needs": "after",
	"source": "from", "src": "from", "digest": "blob",
}

// suggest names the known key nearest to key, or all of them if none is near.
func (s setters) suggest(key string) string {
	const longest = 64 // bounds the cost of comparing
	key = fold(fmt.Sprintf("%.*s", longest, key))
	names := sortedKeys(s)
	nearest, distance := "", 2*longest
	for _, name := range names {
		d := levenshtein.ComputeDistance(key, fold(name))
		if synonyms[key] == name {
			d = 0
		}
		if d < distance {
			nearest, distance = name, d
		}
	}
	if distance > max(2, len(key)/3) {
		return fmt.Sprintf("the nearest is %q, and the known ones are %s", nearest, strings.Join(names, ", "))
	}
	return fmt.Sprintf("did you mean %q?", nearest)
}

// The fields below can be written in more than one way.

// pairs reads a map or a list of NAME=VALUE. It calls bare for a name with no value.
func (d *decoder) pairs(f field, bare func(field)) map[string]string {
	pairs := map[string]string{}
	switch f.kind {
	case mapping:
		for name, value := range d.entries(f) {
			if value.kind == null {
				bare(value)
				pairs[name] = ""
			} else {
				pairs[name] = d.text(value)
			}
		}
	case list:
		seen := map[string]int{}
		for item := range d.items(f) {
			d.expect(item, scalar, "NAME=VALUE")
			name, value, hasValue := strings.Cut(item.text, "=")
			item.path = child(f.path, name)
			if d.once(seen, name, item); !hasValue {
				bare(item)
			}
			pairs[name] = value
		}
	default:
		d.fail(f, "must be a map, or a list of NAME=VALUE")
	}
	if len(pairs) == 0 {
		return nil
	}
	return pairs
}

// keyword reads one of a few words, which want lists. Validation checks which it is.
func (d *decoder) keyword(f field, want string) string {
	d.expect(f, scalar, want)
	return word(f)
}

var (
	yesWords = []string{"true", "yes", "on"}
	noWords  = []string{"false", "no", "off"}
)

func (d *decoder) boolean(f field) bool {
	yes := slices.Contains(yesWords, word(f))
	if d.expect(f, scalar, "true or false") && !yes && !slices.Contains(noWords, word(f)) {
		d.fail(f, "must be true or false, not %s", quote(f.text))
	}
	return yes
}

func (d *decoder) durationOrOff(f field) Duration {
	if slices.Contains(noWords, word(f)) {
		return 0
	}
	return d.duration(f)
}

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
