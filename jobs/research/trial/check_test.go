package trial

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/research"
	"github.com/rekindle-vm/rekindle/schemas"
)

// goodRecord is a greedy task that was killed while it read page 7.
func goodRecord() record {
	r := record{reader: readers[0], status: schemas.Status{State: schemas.StateSucceeded, Attempts: []schemas.Attempt{
		{Number: 1, Outcome: schemas.OutcomeOOM, MemoryBytes: int64(taskMemory)},
		{Number: 2, Outcome: schemas.OutcomeSucceeded, MemoryBytes: int64(2 * taskMemory), ResumedFrom: 6},
	}}}
	for n := 1; n <= siteCount; n++ {
		site := served{url: fmt.Sprint("url ", n), title: fmt.Sprint("title ", n), words: 100 + n, hits: 1}
		r.served = append(r.served, site)
		r.report.Pages = append(r.report.Pages, research.Page{Number: n, URL: site.url, Title: site.title, Words: site.words, Attempt: 1 + min(1, n/7)})
	}
	r.served[6].hits = 2
	return r
}

func TestCheckPassesAGoodRun(t *testing.T) {
	if err := goodRecord().check(); err != nil {
		t.Error(err)
	}
}

func TestCheckCanFail(t *testing.T) {
	for want, spoil := range map[string]func(r *record){
		"its state is failed: no room":           func(r *record) { r.status.State, r.status.Message = schemas.StateFailed, "no room" },
		"never killed for memory":                func(r *record) { r.status.Attempts = r.status.Attempts[1:] },
		"it took 2 attempts, not one":            func(r *record) { r.greedy = false },
		"it started with 64 MiB":                 func(r *record) { r.status.Attempts[0].MemoryBytes /= 2 },
		`attempt 1 ended as "lost"`:              func(r *record) { r.status.Attempts[0].Outcome = schemas.OutcomeLost },
		"attempt 2 got no more memory":           func(r *record) { r.status.Attempts[1].MemoryBytes /= 2 },
		"attempt 2 resumed from no checkpoint":   func(r *record) { r.status.Attempts[1].ResumedFrom = 0 },
		"its report has 29 pages":                func(r *record) { r.report.Pages = r.report.Pages[1:] },
		"page 9: the report has url 8":           func(r *record) { r.report.Pages[8] = r.report.Pages[7] },
		"page 1: it was not read: refused":       func(r *record) { r.report.Pages[0].Error = "refused" },
		`page 2: the report has "title 2" in 0`:  func(r *record) { r.report.Pages[1].Words = 0 },
		`page 3: the report has "" in 103 words`: func(r *record) { r.report.Pages[2].Title = "" },
		"page 6: attempt 2 read it":              func(r *record) { r.report.Pages[5].Attempt = 2 },
		"page 6: its site served it 2 times":     func(r *record) { r.served[5].hits++ },
		"page 7: its site served it 3 times":     func(r *record) { r.served[6].hits++ },
		"page 30: its site served it 0 times":    func(r *record) { r.served[29].hits = 0 },
	} {
		r := goodRecord()
		spoil(&r)
		if err := r.check(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
