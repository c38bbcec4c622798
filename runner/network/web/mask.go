package web

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// mask holds each form in which a server may echo a value.
type mask struct {
	forms [][]byte
	// pairs has each two neighbours among the first [telltale] bytes of a form.
	// More would be faster, but the time that a search took would tell of them.
	pairs *pairSet
}

// pairSet holds pairs of bytes, less their last bit. It has a byte for each, which is quicker to test than a bit.
type pairSet [1 << 15]uint8

func (s *pairSet) at(pair uint64) *uint8 { return &s[pair%uint64(len(s))] }

func firstPair(data []byte) uint64 { return uint64(binary.LittleEndian.Uint16(data)) }

// next returns the offset of one of its pairs, looking at every second one from i on, or -1.
func (s *pairSet) next(data []byte, i int) int {
	for ; i+8 <= len(data); i += 8 {
		if four := binary.LittleEndian.Uint64(data[i : i+8]); *s.at(four)|*s.at(four >> 16)|*s.at(four >> 32)|*s.at(four >> 48) != 0 {
			break
		}
	}
	for ; i+2 <= len(data); i += 2 {
		if *s.at(firstPair(data[i:])) != 0 {
			return i
		}
	}
	return -1
}

func newMask(secrets Secrets) mask {
	m := mask{pairs: new(pairSet)}
	var forms []string
	for _, s := range secrets {
		for _, value := range append([]string{s.Value}, s.FormerValues...) {
			forms = append(forms, formsOf(value)...)
		}
	}
	slices.Sort(forms)
	for _, form := range slices.Backward(slices.Compact(forms)) { // so that one which begins another comes after it
		if form := []byte(form); len(form) >= telltale { // only those of a removed value are shorter
			m.forms = append(m.forms, form)
			*m.pairs.at(firstPair(form)), *m.pairs.at(firstPair(form[1:])) = 1, 1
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
	for _, form := range m.forms {
		size = max(size, len(form))
	}
	return size
}

// apply overwrites each form in data. Wherever one starts, one of its pairs is at an even offset.
func (m mask) apply(data []byte) {
	for i := m.pairs.next(data, 0); i >= 0; i = m.pairs.next(data, i+2) {
		m.applyAtStart(data[max(i-1, 0):])
		m.applyAtStart(data[i:])
	}
}

func (m mask) applyAtStart(data []byte) {
	for _, form := range m.forms {
		if data[0] == form[0] && bytes.HasPrefix(data, form) {
			copy(data, bytes.Repeat([]byte("*"), len(form)))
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
		if slices.ContainsFunc(m.forms, func(form []byte) bool {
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
	data = data[max(bytes.LastIndexByte(data, '\r'), bytes.LastIndexByte(data, '\n'))+1:]
	word := len(data) - bytes.LastIndexByte(data, ' ') - 1
	for _, form := range m.forms {
		tail, start := data[max(len(data)-len(form)+1, 0):], form[:min(telltale, len(form))]
		if len(tail) > word && !bytes.ContainsRune(form, ' ') {
			tail = tail[len(tail)-word:]
		}
		for ; len(tail) > size; tail = tail[1:] {
			if tail[0] == start[0] && (bytes.HasPrefix(tail, start) || bytes.HasPrefix(start, tail)) {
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
	// ready is masked, and is followed by held, which is undecided.
	ready, held []byte
	err         error
}

func (m mask) reader(source io.Reader) *maskedReader { return &maskedReader{source: source, mask: m} }

func (r *maskedReader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil {
		if len(p) <= len(r.held) {
			r.ready = r.fill(make([]byte, len(r.held)+minRead))
		} else if masked := r.fill(p); len(masked) > 0 {
			return len(masked), r.err
		}
	}
	n := copy(p, r.ready)
	if r.ready = r.ready[n:]; len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}

const minRead = 512

// fill reads into buf after what is held, and returns the start of buf that is masked and decided.
// It drops what is held if the source fails, since it may have been cut off within a value.
func (r *maskedReader) fill(buf []byte) []byte {
	var n int
	held := copy(buf, r.held)
	n, r.err = r.source.Read(buf[held:])
	data := buf[:held+n]
	r.mask.apply(data)
	end := len(data)
	if r.err != io.EOF { //nolint:errorlint // Only a bare EOF is a clean end.
		end -= r.mask.undecided(data)
	}
	r.held = append(r.held[:0], data[end:]...)
	return data[:end]
}
