package api_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/rekindle-vm/rekindle/schemas"
)

func TestSearch(t *testing.T) {
	server, p := start(t)
	for _, task := range []string{"id: Report-7, tags: {team: Research}", "id: crawl, tags: {team: ops, note: '[a*]'}", "id: research-2"} {
		p.do(t, "POST /v1/tasks", "{image: alpine, "+task+"}").want(201)
	}
	for query, want := range map[string]string{
		"port": "Report-7", "RESEARCH": "research-2 Report-7", "team": "crawl Report-7", "m=op": "crawl", "[a*]": "crawl", "*7": "",
		"research&limit=1": "research-2", "research&tag=team=Research": "Report-7", "research&state=failed": "",
	} {
		if got := strings.Join(ids(p.do(t, "GET /v1/tasks?search="+query, "").want(200)), " "); got != want {
			t.Errorf("a search for %s lists %q, want %q", query, got, want)
		}
	}

	p.do(t, "PUT /v1/images/base?owner=bob", "image: alpine").want(200)
	for query, want := range map[string]int{"BAS": 1, "bob": 1, "image": 0} {
		if got := decode[schemas.ImagePage](p.do(t, "GET /v1/images?search="+query, "").want(200)).Images; len(got) != want {
			t.Errorf("a search for %s lists the images %+v", query, got)
		}
	}

	t.Run("a long search goes on from its cursor", func(t *testing.T) {
		var group errgroup.Group
		group.SetLimit(32)
		for i := range 2000 {
			group.Go(func() error {
				_, err := server.Service.SetImage(t.Context(), "", fmt.Sprint("other-", i), schemas.ImageSpec{Image: "alpine"})
				return err
			})
		}
		if err := group.Wait(); err != nil {
			t.Fatal(err)
		}
		first := decode[schemas.ImagePage](p.do(t, "GET /v1/images?search=base", "").want(200, `"images":[]`))
		p.do(t, "GET /v1/images?search=base&cursor="+first.Next, "").want(200, `"name":"base"`, `"next":""`)
	})
}
