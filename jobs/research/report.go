package research

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// The names of the report's two forms in the workspace.
const (
	JSONReport     = "report.json"
	MarkdownReport = "report.md"
)

// Report is the content of [JSONReport].
type Report struct {
	Version int     `json:"version"`
	Summary Summary `json:"summary"`
	Pages   []Page  `json:"pages"`
}

// Summary heads the report, and is the task's result.
type Summary struct {
	// Pages counts those that were read; Failed, the rest.
	Pages  int `json:"pages"`
	Failed int `json:"failed"`
	Words  int `json:"words"`
	// KeyTerms are those that the most pages have among their own.
	KeyTerms []string `json:"key_terms,omitempty"`
}

func newReport(pages []Page) Report {
	var sum Summary
	terms := map[string]int{}
	for _, page := range pages {
		if page.Error != "" {
			sum.Failed++
			continue
		}
		sum.Pages++
		sum.Words += page.Words
		for _, term := range page.KeyTerms {
			terms[term]++
		}
	}
	sum.KeyTerms = mostFrequent(terms)
	return Report{Version: 1, Summary: sum, Pages: pages}
}

func (r Report) save(dir string) error {
	if err := writeJSON(filepath.Join(dir, JSONReport), r); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, MarkdownReport), r.markdown(), 0o644)
}

func (r Report) markdown() []byte {
	md := fmt.Appendf(nil, "# Research report\n\nRead %d of %d pages, with %d words in all.\n",
		r.Summary.Pages, len(r.Pages), r.Summary.Words)
	if len(r.Summary.KeyTerms) > 0 {
		md = fmt.Appendf(md, "Common terms: %s.\n", strings.Join(r.Summary.KeyTerms, ", "))
	}
	for _, page := range r.Pages {
		md = fmt.Appendf(md, "\n## %d. %s\n\n- Source: %s\n- Attempt: %d\n", page.Number, escape(page.label()), escape(page.URL), page.Attempt)
		if page.Error != "" {
			md = fmt.Appendf(md, "- **Not read:** %s\n", escape(page.Error))
			continue
		}
		md = fmt.Appendf(md, "- Words: %d, of which %d distinct, in %d bytes\n- Key terms: %s\n\n> %s\n",
			page.Words, page.DistinctWords, page.Bytes, strings.Join(page.KeyTerms, ", "), escape(page.Extract))
	}
	return md
}

var markup = regexp.MustCompile("[\\\\`*_\\[\\]<>#|~]|&#?\\w+;")

// escape keeps a page's text from turning into links, images or HTML in the report.
func escape(text string) string { return markup.ReplaceAllString(clean(text), `\$0`) }
