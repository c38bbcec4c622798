package research

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestExtract(t *testing.T) {
	padding := "<!--" + strings.Repeat(" ", 2000) + "-->"
	for _, tc := range []struct{ name, contentType, body, want string }{
		{"markup", "text/html", "<title> A\n&lt;b&gt;</title><h1>One</h1>T<b>w</b>o&nbsp; th&shy;ree\x1b<br>four", "A <b>|One|Two three|four"},
		{"furniture", "text/html", "<nav>x<svg><title>y</title></svg></nav><svg/>a<footer>z</footer>", "|a"},
		{"scripts", "text/html", `a<script>if (1<2) "<p>x"</SCRIPT >b<!-- <script> -->c<script src=x />d<style>e`, "|abcd"},
		{"header's charset", "text/html; charset=koi8-r", "\xcd\xc9\xd2", "|мир"},
		{"page's charset", "text/html", "<meta charset=shift_jis>\x93\xfa\x96\x7b", "|日本"},
		{"undeclared UTF-8", "text/html", padding + "café", "|café"},
		{"undeclared Latin-1", "", padding + "caf\xe9", "|café"},
		{"UTF-16", "text/html", "\xff\xfeh\x00i\x00", "|hi"},
		{"broken UTF-8", "text/html; charset=utf-8", "a\xffb", "|a\ufffdb"},
		{"plain text", "text/plain", "a\r\n<b>\r\n\r\nc", "|a <b>|c"},
	} {
		doc, err := extract([]byte(tc.body), tc.contentType)
		if got := doc.title + "|" + strings.Join(doc.paragraphs, "|"); err != nil || got != tc.want {
			t.Errorf("%s: got %q, %v; want %q", tc.name, got, err, tc.want)
		}
	}
	if _, err := extract([]byte("%PDF-1.7"), ""); !strings.Contains(fmt.Sprint(err), "application/pdf") {
		t.Errorf("a PDF gave %v", err)
	}
}

func TestDescribe(t *testing.T) {
	var page Page
	page.describe(document{paragraphs: []string{"Tides, with 2024's 1000 日本", strings.Repeat("Moon and tides. ", 20)}})
	if page.Words != 66 || page.DistinctWords != 8 || !slices.Equal(page.KeyTerms, []string{"tides", "moon", "2024s"}) {
		t.Errorf("got %+v", page)
	}
	if !strings.HasPrefix(page.Extract, "Moon") || !strings.HasSuffix(page.Extract, "Moon…") {
		t.Errorf("the extract is %q", page.Extract)
	}
}

func TestGunzipStopsAtTheLimit(t *testing.T) {
	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	_, err := w.Write(make([]byte, 1<<20))
	check(t, err)
	check(t, w.Close())
	if _, err := gunzip(bytes.Repeat(member.Bytes(), 65)); !strings.Contains(fmt.Sprint(err), "larger than 64 MiB") {
		t.Errorf("got %v", err)
	}
}
