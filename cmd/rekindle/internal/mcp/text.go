package mcp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"
	"unicode/utf8"
)

// maxText bounds the bytes of output or file content in one answer, which
// takes room in the model's context.
const maxText = 30_000

// excerpt keeps the start and the end of a text. Errors and summaries tend to
// come last, so the end gets two thirds of the limit.
type excerpt struct {
	limit      int
	head, tail []byte
	dropped    int
}

func (e *excerpt) add(data []byte) {
	n := min(len(data), e.limit/3-len(e.head))
	e.head, e.tail = append(e.head, data[:n]...), append(e.tail, data[n:]...)
	if over := len(e.head) + len(e.tail) - e.limit; over > 0 {
		e.tail, e.dropped = e.tail[over:], e.dropped+over
	}
}

func (e *excerpt) String() string {
	gap := ""
	if e.dropped > 0 {
		gap = fmt.Sprintf("\n[... %d bytes left out ...]\n", e.dropped)
	}
	return toValidUTF8(string(e.head) + gap + string(e.tail))
}

func clip(text string, limit int) string {
	e := excerpt{limit: limit}
	e.add([]byte(text))
	return e.String()
}

// toValidUTF8 replaces bad bytes with "?", since U+FFFD would lengthen the text.
func toValidUTF8(text string) string { return strings.ToValidUTF8(text, "?") }

// page returns a file's text from offset on, and says where to go on if there is more.
func page(file io.Reader, offset int64) (string, error) {
	if offset < 0 {
		return "", errors.New("offset cannot be negative")
	}
	if size, err := io.CopyN(io.Discard, file, offset); errors.Is(err, io.EOF) {
		return "", fmt.Errorf("offset %d is past the end of the file, which has %d bytes", offset, size)
	} else if err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxText+1))
	switch {
	case err != nil:
		return "", err
	case bytes.IndexByte(data, 0) >= 0:
		return "", errors.New("the file is binary; look at it with a command in a sandbox, such as `od -c` or `base64`")
	case len(data) <= maxText:
		return cmp.Or(toValidUTF8(string(data)), "[empty]"), nil
	}
	end := maxText
	for end > maxText-utf8.UTFMax && !utf8.RuneStart(data[end]) {
		end--
	}
	return fmt.Sprintf("%s\n[more follows: read again with offset %d]", toValidUTF8(string(data[:end])), offset+int64(end)), nil
}

func checkPath(name string) error {
	if !path.IsAbs(name) {
		return fmt.Errorf("path %q is not absolute; write it as %s, for instance", name, path.Join("/workspace", name))
	}
	return nil
}

// seconds reads a timeout_seconds argument, which is zero when it was left out.
func seconds(given, most int) (time.Duration, error) {
	const fallback = 50 // many clients give up on a call after a minute
	if given < 0 || given > most {
		return 0, fmt.Errorf("timeout_seconds must be from 1 to %d", most)
	}
	return time.Duration(cmp.Or(given, fallback)) * time.Second, nil
}
