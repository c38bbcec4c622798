package research

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	keyTerms      = 8
	minTermLength = 4
	titleLength   = 200
	extractLength = 280
)

// Page is what the report says of one URL.
type Page struct {
	Number int    `json:"number"`
	URL    string `json:"url"`
	// Attempt is the attempt that started the process which fetched the page. A snapshot carries a process into later ones.
	Attempt int `json:"attempt"`
	// Error says why the page could not be read. The fields below are then empty.
	Error string `json:"error,omitempty"`

	Bytes         int      `json:"bytes"`
	Title         string   `json:"title"`
	Words         int      `json:"words"`
	DistinctWords int      `json:"distinct_words"`
	KeyTerms      []string `json:"key_terms,omitempty"`
	Extract       string   `json:"extract"`
}

// stopWords are English words too common to say what a page is about.
var stopWords = set(`about after again also among because been before being between both could does down
	during each even every from have here into just like made make many more most much must only other over
	same should since some still such than that their them then there these they this those through under
	until very were what when where which while will with within without would your`)

func (p *Page) describe(doc document) {
	counts := map[string]int{}
	for _, paragraph := range doc.paragraphs {
		for _, word := range words(paragraph) {
			counts[word]++
			p.Words++
		}
	}
	p.DistinctWords = len(counts)
	maps.DeleteFunc(counts, func(word string, _ int) bool {
		return stopWords[word] || utf8.RuneCountInString(word) < minTermLength || !strings.ContainsFunc(word, unicode.IsLetter)
	})
	p.KeyTerms = mostFrequent(counts)
	p.Title = shorten(doc.title, titleLength)
	p.Extract = shorten(lead(doc.paragraphs), extractLength)
}

// label names the page for people.
func (p *Page) label() string { return cmp.Or(p.Title, p.URL) }

// words splits text into lower-case words. Chinese and Japanese have no spaces,
// so each of their characters counts as one, as in word processors.
func words(text string) []string {
	var spaced strings.Builder
	for _, r := range strings.ToLower(text) {
		switch {
		case r >= utf8.RuneSelf && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana):
			spaced.WriteString(" " + string(r) + " ")
		case unicode.IsLetter(r) || unicode.IsNumber(r) || unicode.IsMark(r):
			spaced.WriteRune(r)
		case r != '\'' && r != '’':
			spaced.WriteByte(' ')
		}
	}
	return strings.Fields(spaced.String())
}

func mostFrequent(counts map[string]int) []string {
	terms := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(counts[b]-counts[a], strings.Compare(a, b))
	})
	return slices.Clone(terms[:min(keyTerms, len(terms))])
}

// lead returns the first paragraph long enough to be prose rather than a heading.
func lead(paragraphs []string) string {
	const prose = 100
	if i := slices.IndexFunc(paragraphs, func(p string) bool { return len(p) >= prose }); i >= 0 {
		return paragraphs[i]
	}
	return strings.Join(paragraphs, " ")
}

// shorten cuts text to a number of characters, at a space if there is one.
func shorten(text string, length int) string {
	short := fmt.Sprintf("%.*s", length, text)
	if len(short) == len(text) {
		return short
	}
	if i := strings.LastIndexByte(short, ' '); i > len(short)/2 {
		short = short[:i]
	}
	return short + "…"
}
