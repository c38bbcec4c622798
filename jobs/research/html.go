package research

import (
	"bytes"
	"strings"

	"golang.org/x/net/html"
)

var (
	// rawElements hold code or data, not markup, and end only at their end tag.
	rawElements = set("script style noscript iframe textarea")
	// furniture surrounds an article without being part of it.
	furniture = set("nav aside footer template svg select button")
	// blocks start and end a paragraph.
	blocks = set(`address article blockquote body br caption dd details div dl dt figcaption figure form
		h1 h2 h3 h4 h5 h6 header hr li main ol p pre section summary table td th tr ul`)
)

func set(words string) map[string]bool {
	members := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		members[word] = true
	}
	return members
}

// extractHTML works on tokens rather than a tree, so its memory follows the
// page's text and not its markup.
func extractHTML(page []byte) document {
	var c collector
	for tokens := html.NewTokenizer(bytes.NewReader(page)); ; {
		kind := tokens.Next()
		page = page[len(tokens.Raw()):]
		switch kind {
		case html.ErrorToken: // from memory, the only error is the end
			c.endParagraph()
			return c.doc
		case html.TextToken:
			c.text(tokens.Text())
		case html.StartTagToken, html.EndTagToken, html.SelfClosingTagToken:
			tag, _ := tokens.TagName()
			name := string(tag)
			c.tag(kind, name)
			if rawElements[name] && kind != html.EndTagToken {
				// Pages carry megabytes of inline data, which the tokenizer
				// would copy, and then walk byte by byte.
				if kind == html.StartTagToken {
					page = skipToEndTag(page, name)
				}
				tokens = html.NewTokenizer(bytes.NewReader(page))
			}
		}
	}
}

func skipToEndTag(page []byte, name string) []byte {
	end := []byte("</" + name)
	for {
		i := bytes.IndexByte(page, '<')
		if i < 0 || len(page)-i < len(end) {
			return nil
		}
		if bytes.EqualFold(page[i:i+len(end)], end) {
			return page[i:]
		}
		page = page[i+1:]
	}
}

// collector gathers a document from tokens.
type collector struct {
	doc       document
	paragraph strings.Builder
	inTitle   bool
	hidden    int // how many furniture elements are open
}

func (c *collector) text(text []byte) {
	switch {
	case c.hidden > 0:
	case !c.inTitle:
		c.paragraph.Write(text)
	case c.doc.title == "":
		c.doc.title = clean(string(text))
	}
}

func (c *collector) tag(kind html.TokenType, name string) {
	switch {
	case name == "title":
		c.inTitle = kind == html.StartTagToken
	case furniture[name] && kind == html.StartTagToken:
		c.hidden++
	case furniture[name] && kind == html.EndTagToken:
		c.hidden = max(0, c.hidden-1)
	case blocks[name]:
		c.endParagraph()
	}
}

func (c *collector) endParagraph() {
	c.doc.add(c.paragraph.String())
	c.paragraph.Reset()
}
