package trial

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/research"
	"github.com/rekindle-vm/rekindle/schemas"
)

// goodRecord is a reader's part, played well. The capped one is killed on page 13,
// and the survivor's snapshot lacks pages 14 and 15.
func goodRecord(of reader) record {
	r := record{reader: of, status: schemas.Status{State: schemas.StateSucceeded, Spec: schemas.Task{Memory: taskMemory}}}
	for n := 1; n <= siteCount; n++ {
		site := served{url: fmt.Sprint("url ", n), title: fmt.Sprint("title ", n), words: 100 + n, hits: 1}
		r.served = append(r.served, site)
		r.report.Pages = append(r.report.Pages, research.Page{Number: n, URL: site.url, Title: site.title, Words: site.words, Attempt: 1})
	}
	first := schemas.Attempt{Number: 1, Outcome: schemas.OutcomeSucceeded, Runner: "a", MemoryBytes: int64(taskMemory)}
	second := schemas.Attempt{Number: 2, Outcome: schemas.OutcomeSucceeded, Runner: "b"}
	switch of {
	case grower:
		first.MemoryBytes, first.PeakMemoryBytes = 256<<20, 200<<20
	case survivor:
		first.Outcome, second.BeganWith = schemas.OutcomeLost, schemas.FromSnapshot
		r.logged, r.served[13].hits, r.served[14].hits = map[int]pageRange{2: {14, 30}}, 2, 2
	case capped:
		first.Outcome, first.MemoryBytes = schemas.OutcomeOOM, int64(MaxMemory)
		second.BeganWith, second.ResumedFrom, r.served[12].hits = schemas.FromCheckpoint, 12, 2
		for i := 12; i < siteCount; i++ {
			r.report.Pages[i].Attempt = 2
		}
	}
	if r.status.Attempts = []schemas.Attempt{first}; first.Outcome != schemas.OutcomeSucceeded {
		r.status.Attempts = append(r.status.Attempts, second)
	}
	return r
}

func TestCheckPassesAGoodRun(t *testing.T) {
	for _, r := range readers {
		if err := goodRecord(r).check(); err != nil {
			t.Errorf("%s: %v", r.name, err)
		}
	}
}

func TestCheckCanFail(t *testing.T) {
	for of, cases := range map[reader]map[string]func(r *record){
		bystanders[0]: {
			"its state is failed: no room":           func(r *record) { r.status.State, r.status.Message = schemas.StateFailed, "no room" },
			"ended as [lost succeeded]":              func(r *record) { r.status.Attempts = goodRecord(survivor).status.Attempts },
			"it started with 64 MiB":                 func(r *record) { r.status.Spec.Memory /= 2 },
			"granted 256 MiB for no reason":          func(r *record) { r.status.Attempts[0].MemoryBytes *= 2 },
			"its report has 29 pages":                func(r *record) { r.report.Pages = r.report.Pages[1:] },
			"page 9: the report has url 8":           func(r *record) { r.report.Pages[8] = r.report.Pages[7] },
			"page 1: it was not read: refused":       func(r *record) { r.report.Pages[0].Error = "refused" },
			`page 2: the report has "title 2" in 0`:  func(r *record) { r.report.Pages[1].Words = 0 },
			`page 3: the report has "" in 103 words`: func(r *record) { r.report.Pages[2].Title = "" },
			"page 6: its site served it 2 times":     func(r *record) { r.served[5].hits++ },
			"page 30: its site served it 0 times":    func(r *record) { r.served[29].hits = 0 },
		},
		grower: {
			"it did not grow":      func(r *record) { r.status.Attempts[0].PeakMemoryBytes /= 2 },
			"it made a checkpoint": func(r *record) { r.status.Checkpoint = &schemas.Checkpoint{Seq: 1} },
		},
		survivor: {
			"ended as [succeeded]":                      func(r *record) { r.status.Attempts = r.status.Attempts[1:] },
			"attempt 2 began with nothing":              func(r *record) { r.status.Attempts[1].BeganWith = schemas.FromNothing },
			"both attempts ran on a":                    func(r *record) { r.status.Attempts[1].Runner = "a" },
			"page 16: the process of attempt 2 read it": func(r *record) { r.report.Pages[15].Attempt = 2 },
			"page 13: its site served it 2 times":       func(r *record) { r.served[12].hits++ },
			"page 16: its site served it 2 times":       func(r *record) { r.served[15].hits++ },
		},
		capped: {
			"killed at 128 MiB, not at its ceiling":     func(r *record) { r.status.Attempts[0].MemoryBytes /= 2 },
			"not with a checkpoint":                     func(r *record) { r.status.Attempts[1].BeganWith = schemas.FromSnapshot },
			"page 12: the process of attempt 2 read it": func(r *record) { r.report.Pages[11].Attempt = 2 },
			"page 12: its site served it 2 times":       func(r *record) { r.served[11].hits++ },
			"page 13: its site served it 3 times":       func(r *record) { r.served[12].hits++ },
		},
	} {
		for want, spoil := range cases {
			r := goodRecord(of)
			spoil(&r)
			if err := r.check(); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%s: got %v, want %q", of.name, err, want)
			}
		}
	}
}
