package web

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// mask holds each form in which a server may echo a value.
type mask [][]byte

func newMask(secrets Secrets) (m mask) {
	var forms []string
	for _, s := range secrets {
		for _, value := range append([]string{s.Value}, s.FormerValues...) {
			forms = append(forms, formsOf(value)...)
		}
	}
	slices.Sort(forms)
	for _, form := range slices.Backward(slices.Compact(forms)) { // so that one which begins another comes after it
		if form != "" {
			m = append(m, []byte(form))
		}
	}
	return m
}

func formsOf(value string) []string {
	quoted, _ := json.Marshal(value) // a string always encodes
	inJSON := string(quoted[1 : len(quoted)-1])
	forms := []string{
		value, inJSON, strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value), strings.ReplaceAll(inJSON, "/", `\/`),
		url.QueryEscape(value), url.PathEscape(value), html.EscapeString(value),
	}
	// Base64 spells a value in one of three ways, by what comes before it. These are the characters that depend on it alone.
	for before := range min(3, len(value)) {
		encoded := base64.StdEncoding.EncodeToString(append(make([]byte, before), value...))
		own := encoded[(before*8+5)/6 : (before+len(value))*8/6]
		forms = append(forms, own, strings.NewReplacer("+", "-", "/", "_").Replace(own), strings.ReplaceAll(own, "/", `\/`), url.QueryEscape(own))
	}
	return forms
}

// longest is the size of the longest form.
func (m mask) longest() (size int) {
	for _, form := range m {
		size = max(size, len(form))
	}
	return size
}

// apply overwrites each form in data.
func (m mask) apply(data []byte) {
	for _, form := range m {
		for rest := data; ; {
			i := bytes.Index(rest, form)
			if i < 0 {
				break
			}
			copy(rest[i:], bytes.Repeat([]byte("*"), len(form)))
			rest = rest[i+len(form):]
		}
	}
}

func (m mask) text(text string) string {
	data := []byte(text)
	m.apply(data)
	return string(data)
}

// header also drops a header that is named after a value, since the case of that name has changed.
func (m mask) header(header http.Header) {
	for name, values := range header {
		for i, value := range values {
			values[i] = m.text(value)
		}
		if slices.ContainsFunc(m, func(form []byte) bool {
			return len(name) >= len(form) && bytes.Contains(bytes.ToLower([]byte(name)), bytes.ToLower(form))
		}) {
			delete(header, name)
		}
	}
}

// telltale is how much of a form decides whether the end of a piece is held back.
const telltale = 3

// undecided is how many bytes at the end of data could be the start of a form.
//
// It compares only a form's first few bytes. If it went on, a guest that has its own guesses
// echoed could tell from the delays how far each was right, and so find a value letter by letter.
func (m mask) undecided(data []byte) (size int) {
	// No form has a line break, so an event or a line of JSON never waits.
	data = data[max(len(data)-m.longest(), 0):]
	data = data[bytes.LastIndexAny(data, "\r\n")+1:]
	for _, form := range m {
		tail, start := data[max(len(data)-len(form)+1, 0):], form[:min(telltale, len(form))]
		if !bytes.ContainsRune(form, ' ') {
			tail = tail[bytes.LastIndexByte(tail, ' ')+1:]
		}
		for ; len(tail) > size; tail = tail[1:] {
			if bytes.HasPrefix(tail, start) || bytes.HasPrefix(start, tail) {
				size = len(tail)
			}
		}
	}
	return size
}

// maskedReader masks a stream, in which a value may be split between reads.
type maskedReader struct {
	source io.Reader
	mask   mask
	// buf holds ready, which is masked, and then held, which is undecided.
	buf, ready, held []byte
	err              error
}

func (m mask) reader(source io.Reader) *maskedReader { return &maskedReader{source: source, mask: m} }

func (r *maskedReader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil {
		r.fill(len(p))
	}
	n := copy(p, r.ready)
	if r.ready = r.ready[n:]; len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}

// fill drops what is held if the source fails, since it may have been cut off within a value.
func (r *maskedReader) fill(wanted int) {
	r.buf = slices.Grow(append(r.buf[:0], r.held...), max(wanted, 1))
	var n int
	n, r.err = r.source.Read(r.buf[len(r.buf):cap(r.buf)])
	data := r.buf[:len(r.buf)+n]
	r.mask.apply(data)
	end := len(data)
	if r.err != io.EOF { // only a bare EOF is a clean end
		end -= r.mask.undecided(data)
	}
	r.ready, r.held = data[:end], data[end:]
}
