package cli

import (
	"io"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
)

// table is rows of cells, printed in aligned columns. An empty row ends a block,
// and each block is aligned by itself. A block starts with its columns' headings,
// or is a list whose rows start with "Name:".
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

func (c *console) printTable(t table) error {
	var text strings.Builder
	for len(t) > 0 {
		end := slices.IndexFunc(t, func(row []string) bool { return len(row) == 0 }) + 1
		if end == 0 {
			end = len(t)
		}
		t[:end].writeBlock(&text, useColour(c.stdout))
		t = t[end:]
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.statusLine.erase(c.stderr)
	_, err := io.WriteString(c.stdout, text.String())
	return err
}

func (t table) writeBlock(text *strings.Builder, colour bool) {
	widths := map[int]int{}
	for _, row := range t {
		for x, cell := range row {
			widths[x] = max(widths[x], runewidth.StringWidth(sanitize(cell)))
		}
	}
	for y, row := range t {
		var line strings.Builder
		for x, cell := range row {
			cell = sanitize(cell)
			line.WriteString(paint(colour, t.style(x, y), cell))
			line.WriteString(strings.Repeat(" ", widths[x]-runewidth.StringWidth(cell)+2))
		}
		text.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
}

func (t table) style(x, y int) string {
	name, isName := t[0][min(x, len(t[0])-1)], y == 0
	if strings.HasSuffix(t[0][0], ":") {
		name, isName = t[y][0], x == 0
	}
	switch {
	case isName:
		return bold
	case name == "STATE" || name == "OUTCOME" || name == "State:":
		return stateColours[t[y][x]]
	}
	return ""
}
