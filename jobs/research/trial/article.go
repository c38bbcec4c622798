package trial

import (
	"bytes"
	"errors"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/charmap"

	"github.com/rekindle-vm/rekindle/schemas"
)

const hugePage = 20 * schemas.MiB

// The articles are invented: sentences drawn at random, the same on every run.
var (
	topics = [...]string{
		"tidal power", "urban beekeeping", "night trains", "heat pumps", "seed banks", "coral nurseries",
		"cargo bicycles", "timber towers", "peat bogs", "salt batteries", "kelp farms", "district heating",
		"repair cafés", "green steel", "river dredging", "wildfire sensors", "fog harvesting", "sail freight",
		"geothermal wells", "vertical farms", "glass recycling", "flood barriers", "radio telescopes", "oyster reefs",
		"solar canals", "clay bricks", "mountain railways", "wool insulation", "rain gardens", "undersea cables",
	}
	places    = []string{"Zürich", "Malmö", "São Paulo", "Montréal", "Reykjavík", "Nairobi", "Osaka", "Perth"}
	sentences = []string{
		"Spending on %s in %s has grown faster than planners expected.",
		"A survey of %s near %s found that upkeep matters more than the first price.",
		"Critics of %s say that the trial in %s was too short to judge.",
		"The oldest records of %s come from an archive in %s.",
		"Engineers who work on %s meet each spring in %s to compare results.",
		"Permits for %s now take half as long in %s as they once did.",
		"Insurers began to cover %s after a mild winter in %s.",
		"Schools teach the basics of %s in and around %s.",
	}
)

// article is what one site publishes.
type article struct {
	title      string
	paragraphs []string
	legacy     bool // not in UTF-8
}

func newArticle(index int) article {
	random := rand.New(rand.NewPCG(uint64(index), 0))
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	a := article{title: "Notes on " + topics[index] + " from " + pick(places), legacy: index%3 == 2}
	for range 4 + random.IntN(4) {
		var paragraph []string
		for range 3 + random.IntN(3) {
			paragraph = append(paragraph, fmt.Sprintf(pick(sentences), topics[index], pick(places)))
		}
		a.paragraphs = append(a.paragraphs, strings.Join(paragraph, " "))
	}
	return a
}

// words counts what a reader should find once the page is cleaned.
func (a article) words() int {
	return len(strings.Fields(a.title + " " + strings.Join(a.paragraphs, " ")))
}

// serve sends the page, gzipped. A huge page is huge as real ones are, from
// inline data. That is cheap to move and to skip, which keeps the demo quick
// under emulation, yet takes its full size in the memory of whoever holds it.
func (a article) serve(w http.ResponseWriter, huge bool) error {
	const row = `{"station":"north","unit":"kWh","readings":[12.5,13.1,12.9,14.2,13.7,12.8]},`
	charset, page, data := "utf-8", a.html(), []byte(nil)
	if huge {
		data = bytes.Repeat([]byte(row), int(hugePage)/len(row))
	} else if a.legacy {
		var err error
		if page, err = charmap.Windows1252.NewEncoder().String(page); err != nil {
			return err
		}
		charset = "windows-1252"
	}
	w.Header().Set("Content-Type", "text/html; charset="+charset)
	w.Header().Set("Content-Encoding", "gzip")
	before, after, _ := strings.Cut(page, dataMark)
	packed := gzip.NewWriter(w)
	_, err := io.Copy(packed, io.MultiReader(strings.NewReader(before), bytes.NewReader(data), strings.NewReader(after)))
	return errors.Join(err, packed.Close())
}

// dataMark is where a page's inline data goes.
const dataMark = "/* data */"

func (a article) html() string {
	var body strings.Builder
	for _, paragraph := range a.paragraphs {
		body.WriteString("<p>" + html.EscapeString(paragraph) + "</p>\n")
	}
	return fmt.Sprintf(`<!doctype html>
<title>%[1]s</title>
<style>body { max-width: 40em }</style>
<nav><a href="/">Home</a> <a href="/about">About us</a></nav>
<script>const measurements = [%[2]s]</script>
<article><h1>%[1]s</h1>
%[3]s</article>
<footer>Invented for a demonstration.</footer>
`, html.EscapeString(a.title), dataMark, &body)
}
