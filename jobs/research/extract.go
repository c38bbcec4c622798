package research

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
)

// document is the readable part of a page.
type document struct {
	title      string
	paragraphs []string
}

func (d document) text() string { return strings.Join(d.paragraphs, "\n\n") + "\n" }

// add appends a paragraph, unless it is blank.
func (d *document) add(paragraph string) {
	if paragraph = clean(paragraph); paragraph != "" {
		d.paragraphs = append(d.paragraphs, paragraph)
	}
}

// extract reads an HTML or a plain-text page, in any character set of the web.
func extract(body []byte, contentType string) (document, error) {
	mediaType := contentType
	if mediaType == "" {
		mediaType = http.DetectContentType(body)
	}
	mediaType, _, _ = strings.Cut(strings.ToLower(mediaType), ";")
	isHTML := strings.Contains(mediaType, "html")
	if !isHTML && !strings.HasPrefix(mediaType, "text/") {
		return document{}, fmt.Errorf("the page is %q, not HTML or text", mediaType)
	}
	body, err := toUTF8(body, contentType)
	if err != nil {
		return document{}, err
	}
	if isHTML {
		return extractHTML(body), nil
	}
	var doc document
	for paragraph := range strings.SplitSeq(strings.ReplaceAll(string(body), "\r\n", "\n"), "\n\n") {
		doc.add(paragraph)
	}
	return doc, nil
}

func toUTF8(body []byte, contentType string) ([]byte, error) {
	encoding, name, certain := charset.DetermineEncoding(body, contentType)
	// Windows-1252 is the guess for any page whose first kilobyte is plain ASCII.
	guessed := !certain && name == "windows-1252"
	if name != "utf-8" && (!guessed || !utf8.Valid(body)) {
		var err error
		if body, err = encoding.NewDecoder().Bytes(body); err != nil {
			return nil, fmt.Errorf("decode page from %s: %w", name, err)
		}
	}
	return bytes.TrimPrefix(body, []byte("\ufeff")), nil
}

// clean leaves valid UTF-8 with single spaces, and no control characters or soft hyphens.
func clean(text string) string {
	visible := strings.Map(func(r rune) rune {
		if r == '\u00ad' || unicode.IsControl(r) && !unicode.IsSpace(r) {
			return -1
		}
		return r
	}, text)
	return strings.Join(strings.Fields(visible), " ")
}
