package e2bsuite

import (
	"maps"
	"strconv"
	"strings"
	"testing"
)

func TestVerdict(t *testing.T) {
	known := list{"known": "no volumes"}
	for name, c := range map[string]struct {
		passes int
		others report
		want   string
	}{
		"left out does not count": {1, report{"a": {Outcome: omitted}}, ""},
		"just enough":             {19, report{"known": {Outcome: failed}}, ""},
		"known failures count":    {18, report{"known": {Outcome: failed}}, "18 of 19"},
		"skips count":             {18, report{"a": {Outcome: skipped}}, "18 of 19"},
		"unknown failure":         {99, report{"a": {Outcome: failed}}, "lacks 1"},
		"nothing ran":             {0, report{"a": {Outcome: omitted}}, "no test ran"},
	} {
		t.Run(name, func(t *testing.T) {
			for i := range c.passes {
				c.others[strconv.Itoa(i)] = result{Outcome: passed}
			}
			err := c.others.verdict(known)
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestSummary(t *testing.T) {
	results := report{
		"a": {passed, ""}, "b": {passed, ""}, "c": {skipped, "no IPv6"},
		"d": {failed, "404"}, "e": {failed, "500"}, "f": {omitted, ""},
	}
	const want = `passed, though listed as a known failure: b
skipped: c: no IPv6
failed, as known: d: no volumes
FAILED: e: 500
2 passed, 2 failed, 1 skipped, 1 left out
`
	if got := results.summary(list{"b": "slow", "d": "no volumes"}); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func TestParseList(t *testing.T) {
	got, err := parseList("# comment\n\na.py::b[c d]   # why\n")
	if want := (list{"a.py::b[c d]": "why"}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	if _, err := parseList("a.py::b # \n"); err == nil {
		t.Error("a test without a reason was accepted")
	}
}
