package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	checkout    = os.DirFS("../..")
	localLink   = regexp.MustCompile(`\]\(([^):# ]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w\- ]`)
)

func read(t *testing.T, page string) string {
	t.Helper()
	text, err := fs.ReadFile(checkout, page)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func anchors(text string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestLinks(t *testing.T) {
	var pages []string
	for _, pattern := range []string{"docs/*.md", "docs/reference/*.md"} {
		found, err := fs.Glob(checkout, pattern)
		if err != nil || len(found) == 0 {
			t.Fatalf("found no %s: %v", pattern, err)
		}
		pages = append(pages, found...)
	}
	for _, page := range pages {
		if !strings.Contains(read(t, "README.md"), "]("+page) {
			t.Errorf("the README does not lead to %s", page)
		}
	}
	for _, page := range append(pages, "README.md", "CHANGELOG.md") {
		for _, link := range localLink.FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if link[1] != "" {
				target = path.Join(path.Dir(page), link[1])
			}
			if _, err := fs.Stat(checkout, target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if link[2] != "" && !slices.Contains(anchors(read(t, target)), link[2]) {
				t.Errorf("%s: %s has no heading #%s", page, target, link[2])
			}
		}
	}
}
