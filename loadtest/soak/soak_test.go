package main

import (
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/research"
	"github.com/rekindle-vm/rekindle/schemas"
)

func TestOnlyLastingGrowthIsNotFlat(t *testing.T) {
	for name, c := range map[string]struct {
		at   func(i int64) int64
		flat bool
	}{
		"steady":   {func(int64) int64 { return 100 }, true},
		"warms up": {func(i int64) int64 { return min(10*i, 200) }, true},
		"spikes":   {func(i int64) int64 { return 100 + 50*i*(i%5/4) }, true},
		"leaks":    {func(i int64) int64 { return 100 + i }, false},
	} {
		var s series
		for i := range int64(100) {
			s = append(s, c.at(i))
		}
		if s.flat(5) != c.flat {
			t.Errorf("%s: flat is %t, with the medians %d", name, !c.flat, s.medians())
		}
	}
}

func TestReportsMustMatchTheModelAndTheCheckpoints(t *testing.T) {
	model := []research.Page{{Title: "a", Attempt: 1}, {Title: "b", Attempt: 1}}
	attempts := []schemas.Attempt{{Number: 1}, {Number: 2, ResumedFrom: 1}, {Number: 3, ResumedFrom: 1, BeganWith: schemas.FromSnapshot}}
	first := research.Page{Title: "a", Attempt: 1, URL: "elsewhere"}
	if err := compare([]research.Page{first, {Title: "b", Attempt: 2}}, model, attempts); err != nil {
		t.Error(err)
	}
	for _, wrong := range [][]research.Page{{first}, {first, {Title: "b", Attempt: 1}}, {first, {Title: "c", Attempt: 2}}} {
		if compare(wrong, model, attempts) == nil {
			t.Errorf("%+v passed", wrong)
		}
	}
}
