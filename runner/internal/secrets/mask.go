package secrets

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"
)

const masked = "***"

// Mask hides a set of secret values. The zero Mask hides nothing.
//
// It guards against accidents. A task that means to leak its secret can encode it.
type Mask struct {
	forms []form // longest first, so that a value hides any other inside it
}

type form struct {
	name string
	text []byte
}

// NewMask hides each value as it is, as a terminal shows it, and as it would stand in a JSON string.
func NewMask(values map[string]string) Mask { return Mask{}.With(values) }

// With returns a mask that hides more values too.
func (m Mask) With(values map[string]string) Mask {
	m.forms = slices.Clone(m.forms)
	for name, value := range values {
		if value == "" {
			continue
		}
		onTerminal := strings.ReplaceAll(value, "\n", "\r\n")
		for _, text := range slices.Compact([]string{onTerminal, value, inJSON(value, false), inJSON(value, true)}) {
			m.forms = append(m.forms, form{name, []byte(text)})
		}
	}
	slices.SortFunc(m.forms, func(a, b form) int { return cmp.Compare(len(b.text), len(a.text)) })
	return m
}

func inJSON(value string, escapeHTML bool) string {
	var quoted strings.Builder
	enc := json.NewEncoder(&quoted)
	enc.SetEscapeHTML(escapeHTML)
	_ = enc.Encode(value) // a string always encodes
	return quoted.String()[1 : quoted.Len()-len("\"\n")]
}

// Bytes returns data with the values hidden.
func (m Mask) Bytes(data []byte) []byte {
	out, _ := m.apply(data, true)
	return out
}

// String returns text with the values hidden.
func (m Mask) String(text string) string { return string(m.Bytes([]byte(text))) }

// Find names a secret whose value is in data, if one is.
func (m Mask) Find(data []byte) (name string, found bool) {
	for _, f := range m.forms {
		if bytes.Contains(data, f.text) {
			return f.name, true
		}
	}
	return "", false
}

// apply masks data. Unless it is the last, it keeps back an end that may be the
// start of a value.
func (m Mask) apply(data []byte, last bool) (out, rest []byte) {
	if len(m.forms) == 0 {
		return data, nil
	}
	out = make([]byte, 0, len(data))
scan:
	for len(data) > 0 {
		for _, f := range m.forms {
			if bytes.HasPrefix(data, f.text) {
				out, data = append(out, masked...), data[len(f.text):]
				continue scan
			}
			if !last && bytes.HasPrefix(f.text, data) {
				return out, data
			}
		}
		out, data = append(out, data[0]), data[1:]
	}
	return out, nil
}

// Split cuts data into the values and the text around them, and says which part is a value.
func (m Mask) Split(data []byte) iter.Seq2[[]byte, bool] {
	return func(yield func(part []byte, secret bool) bool) {
		start := 0
		for i := 0; i < len(data); i++ {
			found := slices.IndexFunc(m.forms, func(f form) bool { return bytes.HasPrefix(data[i:], f.text) })
			if found < 0 {
				continue
			}
			end := i + len(m.forms[found].text)
			if !yield(data[start:i], false) || !yield(data[i:end], true) {
				return
			}
			start, i = end, end-1
		}
		yield(data[start:], false)
	}
}

// Page masks the start of r, until it has about size bytes. The next page begins
// used bytes into r, which is never inside a value. The last comes with [io.EOF].
func (m Mask) Page(r io.Reader, size int) (page []byte, used int64, err error) {
	var out bytes.Buffer
	w := m.Writer(&out)
	for err == nil && out.Len() < size {
		var n int64
		n, err = io.CopyN(w, r, int64(size/4))
		used += n
	}
	if errors.Is(err, io.EOF) {
		_ = w.Close() // a buffer takes any write
	}
	return out.Bytes(), used - int64(len(w.rest)), err
}

// Writer masks a stream, in which a value may be split between writes.
type Writer struct {
	mask Mask
	w    io.Writer
	rest []byte
}

// Writer returns a Writer to w.
func (m Mask) Writer(w io.Writer) *Writer { return &Writer{mask: m, w: w} }

// HeldBack is the end of what was written, if a value may begin so.
func (w *Writer) HeldBack() []byte { return bytes.Clone(w.rest) }

func (w *Writer) Write(p []byte) (int, error) {
	var out []byte
	out, w.rest = w.mask.apply(append(w.rest, p...), false)
	return len(p), w.pass(out)
}

// Close passes on what is held back.
func (w *Writer) Close() error {
	rest := w.rest
	w.rest = nil
	return w.pass(w.mask.Bytes(rest))
}

func (w *Writer) pass(out []byte) (err error) {
	if len(out) > 0 {
		_, err = w.w.Write(out)
	}
	return err
}
