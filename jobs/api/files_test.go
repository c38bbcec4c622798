package api_test

import (
	"archive/tar"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
)

func TestFiles(t *testing.T) {
	server, p := start(t)
	const base = "GET /v1/tasks/a/files"
	p.do(t, "POST /v1/tasks", "{id: a, image: alpine}").want(201)
	p.do(t, "GET /v1/tasks/a/state", "").wantProblem(404, "no state")
	p.do(t, base+"/w", "").wantProblem(404, "no files")

	oddNames := []string{"a b?c#d%2F+e", "line\nbreak\"", "naïve", "\xff\xfe", `back\slash`, "..."}
	files := []apitest.File{
		{Path: "/w/page.html", Content: "<html><script>0123456789", Mode: 0o755},
		{Path: "/w/empty"},
		{Path: "/w/link", Kind: tree.Symlink, Target: "page.html"},
		{Path: "/w/pipe", Kind: tree.FIFO},
	}
	for _, name := range oddNames {
		files = append(files, apitest.File{Path: "/odd/" + name, Content: name})
	}
	server.Claim(t, "a").Checkpoint("<html>", files...)

	t.Run("no browser renders them", func(t *testing.T) {
		for _, route := range []string{base + "/w/page.html", base + "//w/page.html", base + "/%2Fw%2Fpage.html", base + "/w/link", "GET /v1/tasks/a/state"} {
			p.do(t, route, "").want(200, "<html>").wantHeader("Content-Type", "application/octet-stream").
				wantHeader("Content-Disposition", "attachment").wantHeader("X-Content-Type-Options", "nosniff").
				wantHeader("Content-Security-Policy", "sandbox")
		}
	})
	t.Run("ranges", func(t *testing.T) {
		p.with("Range", "bytes=-4").do(t, base+"/w/page.html", "").wantBody(206, "6789").wantHeader("Rekindle-File-Mode", "0755")
		p.with("Range", "bytes=99-").do(t, base+"/w/page.html", "").wantProblem(416, "24 bytes").wantHeader("Content-Range", "*/24")
		p.do(t, "HEAD /v1/tasks/a/files/w/page.html", "").wantBody(200, "").wantHeader("Content-Length", "24")
		p.do(t, base+"/w/empty", "").wantBody(200, "")
	})
	t.Run("listings lead to every name", func(t *testing.T) {
		p.do(t, base, "").want(200, `"name":"w","type":"folder"`)
		p.do(t, base+"/w/", "").want(200, `"type":"link"`, `"target":"page.html"`, `"size":24,"mode":"0755"`)
		var got []string
		for _, e := range decode[struct{ Entries []struct{ Href string } }](p.do(t, base+"/odd", "").want(200)).Entries {
			got = append(got, p.do(t, "GET "+e.Href, "").want(200).wantHeader("Content-Disposition", "attachment").body)
		}
		if want := slices.Sorted(slices.Values(oddNames)); !slices.Equal(got, want) {
			t.Errorf("fetched %q, want %q", got, want)
		}
	})
	t.Run("a download keeps its name", func(t *testing.T) {
		p.do(t, base+"/odd/a%20b%3Fc%23d%252F+e", "").wantHeader("Content-Disposition", `filename="a b?c#d%2F+e"; filename*=utf-8''a%20b%3Fc%23d%252F%2Be`)
		p.do(t, base+"/odd/naïve", "").wantHeader("Content-Disposition", `filename=na_ve; filename*=utf-8''na%C3%AFve`)
	})
	t.Run("tar", func(t *testing.T) {
		var names []string
		archive := tar.NewReader(strings.NewReader(p.do(t, base+"/w?format=tar", "").want(200).wantHeader("Content-Disposition", "w.tar").body))
		for header, err := archive.Next(); err != io.EOF; header, err = archive.Next() {
			if err != nil {
				t.Fatal(err)
			}
			names = append(names, header.Name)
		}
		if got := strings.Join(names, " "); got != "w/ w/empty w/link w/page.html w/pipe" {
			t.Errorf("the tar holds %s", got)
		}
	})
	t.Run("refusals", func(t *testing.T) {
		p.do(t, base+"/w/absent", "").wantProblem(404, "/w/absent")
		p.do(t, base+"/w/pipe", "").wantProblem(422, "not a regular file")
		p.do(t, base+"/w/empty?format=list", "").wantProblem(422, "not a folder")
	})
}
