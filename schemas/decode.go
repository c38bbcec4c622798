package schemas

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strconv"
	"strings"
)

// decoder turns nodes into the values of fields. It keeps the first fault and
// goes on with zero values, so that callers check once, at the end.
type decoder struct {
	lines map[string]int // where each field seen so far was written
	err   error
}

func newDecoder() *decoder { return &decoder{lines: map[string]int{}} }

// field is a node and its path in the task.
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

// nonZero refuses a written zero, which a Task would mistake for "unset".
func nonZero[T comparable](d *decoder, f field, decode func(field) T) T {
	var zero T
	value := decode(f)
	if value == zero {
		d.fail(f, "cannot be %s; leave the field out to get its default", quote(f.text))
	}
	return value
}
