package trial

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/rekindle-vm/rekindle/jobs/research"
	"github.com/rekindle-vm/rekindle/schemas"
)

// record holds three independent accounts of one task: Rekindle's, the task's
// own and the sites'.
type record struct {
	reader
	status schemas.Status
	// logged holds, by attempt, the pages that its output names.
	logged map[int]pageRange
	report research.Report
	served []served
}

type pageRange struct{ first, last int }

func (p pageRange) String() string {
	if p.last == 0 {
		return "no pages"
	}
	return fmt.Sprintf("pages %d-%d", p.first, p.last)
}

// check returns the first way in which the accounts fall short or disagree.
func (r record) check() error {
	if r.status.State != schemas.StateSucceeded {
		return fmt.Errorf("its state is %s: %s", r.status.State, r.status.Message)
	}
	if err := r.checkAttempts(); err != nil {
		return err
	}
	if len(r.report.Pages) != len(r.served) {
		return fmt.Errorf("its report has %d pages, not %d", len(r.report.Pages), len(r.served))
	}
	for i, page := range r.report.Pages {
		if err := r.checkPage(page, i); err != nil {
			return fmt.Errorf("page %d: %w", i+1, err)
		}
	}
	return nil
}

func (r record) checkAttempts() error {
	want := []schemas.Outcome{schemas.OutcomeSucceeded}
	switch r.reader {
	case survivor:
		want = slices.Insert(want, 0, schemas.OutcomeLost)
	case capped:
		want = slices.Insert(want, 0, schemas.OutcomeOOM)
	}
	var outcomes []schemas.Outcome
	for _, attempt := range r.status.Attempts {
		outcomes = append(outcomes, attempt.Outcome)
	}
	switch {
	case !slices.Equal(outcomes, want):
		return fmt.Errorf("its attempts ended as %v, not %v: %s", outcomes, want, r.status.Attempts[0].Message)
	case r.status.Spec.Memory != taskMemory:
		return fmt.Errorf("it started with %v, not %v", r.status.Spec.Memory, taskMemory)
	case r.reader != capped && r.status.Checkpoint != nil:
		return errors.New("it made a checkpoint")
	}
	return r.checkPart(r.status.Attempts[0], r.status.Attempts[len(outcomes)-1])
}

// checkPart checks what sets one reader apart from the others.
func (r record) checkPart(first, last schemas.Attempt) error {
	grant, peak := schemas.Size(first.MemoryBytes), schemas.Size(first.PeakMemoryBytes)
	switch {
	case r.hugePages == 0 && grant != taskMemory:
		return fmt.Errorf("it was granted %v for no reason", grant)
	case r.reader == grower && min(grant, peak) <= taskMemory:
		return fmt.Errorf("it did not grow: it held %v of %v", peak, grant)
	case r.reader == survivor && last.BeganWith != schemas.FromSnapshot:
		return fmt.Errorf("attempt %d began with %s, not with a snapshot: %s", last.Number, last.BeganWith, last.Fallback)
	case r.reader == survivor && last.Runner == first.Runner:
		return fmt.Errorf("both attempts ran on %s", last.Runner)
	case r.reader == capped && grant != MaxMemory:
		return fmt.Errorf("it was killed at %v, not at its ceiling", grant)
	case r.reader == capped && last.BeganWith != schemas.FromCheckpoint:
		return fmt.Errorf("attempt %d began with %s, not with a checkpoint", last.Number, last.BeganWith)
	}
	return nil
}

// checkPage checks the report's entry for the site at index.
func (r record) checkPage(page research.Page, index int) error {
	site, process := r.served[index], ProcessOf(index+1, r.status.Attempts)
	switch {
	case page.URL != site.url:
		return fmt.Errorf("the report has %s in place of %s", page.URL, site.url)
	case page.Error != "":
		return fmt.Errorf("it was not read: %s", page.Error)
	case page.Title != site.title || page.Words != site.words:
		return fmt.Errorf("the report has %q in %d words, and the site %q in %d", page.Title, page.Words, site.title, site.words)
	case page.Attempt != process:
		return fmt.Errorf("the process of attempt %d read it, not that of attempt %d", page.Attempt, process)
	case site.hits != 1 && (site.hits != 2 || !r.mayRepeat(index+1)):
		return fmt.Errorf("its site served it %d times", site.hits)
	}
	return nil
}

// mayRepeat reports whether a page was asked for after what the second attempt began with, and before the kill.
func (r record) mayRepeat(page int) bool {
	switch r.reader {
	case survivor:
		return r.logged[2].first <= page && page <= halfway
	case capped:
		return int64(page) == r.status.Attempts[1].ResumedFrom+1
	}
	return false
}

// ProcessOf returns the attempt that started the process which had to read a page. One that
// begins with a snapshot starts none, and checkpoint N holds the first N pages.
func ProcessOf(page int, attempts []schemas.Attempt) (number int) {
	for _, attempt := range attempts {
		if attempt.BeganWith != schemas.FromSnapshot && attempt.ResumedFrom < int64(page) {
			number = attempt.Number
		}
	}
	return number
}

// describe prints a line for each attempt.
func (r record) describe(out io.Writer) {
	for _, attempt := range r.status.Attempts {
		sayOf(out, r.name, "attempt %d  on %s  from %-10s  %-11v  %v  %s",
			attempt.Number, attempt.Runner, attempt.BeganWith, r.logged[attempt.Number], schemas.Size(attempt.MemoryBytes), attempt.Outcome)
	}
}
