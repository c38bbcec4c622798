package e2bsuite

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// requiredPercent of the tests that are not left out must pass.
const requiredPercent = 95

// list gives a reason for each test that it names.
type list map[string]string

// parseList reads lines of the form "TEST # REASON".
func parseList(text string) (list, error) {
	tests := list{}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		name, reason, ok := strings.Cut(line, " # ")
		if !ok {
			return nil, fmt.Errorf(`%s has no reason: add " # " and one`, line)
		}
		tests[strings.TrimSpace(name)] = reason
	}
	return tests, nil
}

// The outcomes that outcomes.py writes.
const (
	passed  = "passed"
	failed  = "failed"
	skipped = "skipped"
	omitted = "left out"
)

type result struct{ Outcome, Reason string }

// report is the result of each test, by name.
type report map[string]result

// with lists, in order, the tests that had an outcome.
func (r report) with(outcome string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r)), func(name string) bool { return r[name].Outcome != outcome })
}

func (r report) summary(known list) string {
	var lines []string
	for _, name := range r.with(passed) {
		if known[name] != "" {
			lines = append(lines, "passed, though listed as a known failure: "+name)
		}
	}
	for _, name := range r.with(skipped) {
		lines = append(lines, fmt.Sprintf("skipped: %s: %s", name, r[name].Reason))
	}
	for _, name := range r.with(failed) {
		if known[name] != "" {
			lines = append(lines, fmt.Sprintf("failed, as known: %s: %s", name, known[name]))
		} else {
			lines = append(lines, fmt.Sprintf("FAILED: %s: %s", name, r[name].Reason))
		}
	}
	counts := fmt.Sprintf("%d passed, %d failed, %d skipped, %d left out\n",
		len(r.with(passed)), len(r.with(failed)), len(r.with(skipped)), len(r.with(omitted)))
	return strings.Join(append(lines, counts), "\n")
}

// verdict says why the run is not good enough. Known failures and skipped tests count against the share that passed.
func (r report) verdict(known list) error {
	good, all := len(r.with(passed)), len(r)-len(r.with(omitted))
	unknown := slices.DeleteFunc(r.with(failed), func(name string) bool { return known[name] != "" })
	switch {
	case all == 0:
		return errors.New("no test ran")
	case len(unknown) > 0:
		return fmt.Errorf("known-failures.txt lacks %d of the tests that failed", len(unknown))
	case 100*good < requiredPercent*all:
		return fmt.Errorf("%d of %d tests passed, which is under %d%%", good, all, requiredPercent)
	}
	return nil
}
