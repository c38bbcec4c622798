package trial

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/rekindle-vm/rekindle/jobs/research"
	"github.com/rekindle-vm/rekindle/schemas"
)

// record holds three independent accounts of one task: Rekindle's, the task's
// own and the sites'.
type record struct {
	reader
	status schemas.Status
	report research.Report
	served []served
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
	attempts := r.status.Attempts
	switch {
	case !r.greedy && len(attempts) != 1:
		return fmt.Errorf("it took %d attempts, not one", len(attempts))
	case r.greedy && len(attempts) < 2:
		return errors.New("it was never killed for memory")
	case attempts[0].MemoryBytes != int64(taskMemory):
		return fmt.Errorf("it started with %v, not %v", schemas.Size(attempts[0].MemoryBytes), taskMemory)
	}
	for i, next := range attempts[1:] {
		switch killed := attempts[i]; {
		case killed.Outcome != schemas.OutcomeOOM:
			return fmt.Errorf("attempt %d ended as %q, not %q: %s", killed.Number, killed.Outcome, schemas.OutcomeOOM, killed.Message)
		case next.MemoryBytes <= killed.MemoryBytes:
			return fmt.Errorf("attempt %d got no more memory than attempt %d", next.Number, killed.Number)
		case next.ResumedFrom <= killed.ResumedFrom:
			return fmt.Errorf("attempt %d resumed from no checkpoint of attempt %d", next.Number, killed.Number)
		}
	}
	return nil
}

// checkPage checks the report's entry for the site at index.
func (r record) checkPage(page research.Page, index int) error {
	site := r.served[index]
	attempt := r.attemptFor(index)
	// A kill may cost the page that was being read, and no other.
	allowedHits := 1
	if attempt.Number > 1 && attempt.ResumedFrom == int64(index) {
		allowedHits = 2
	}
	switch {
	case page.URL != site.url:
		return fmt.Errorf("the report has %s in place of %s", page.URL, site.url)
	case page.Error != "":
		return fmt.Errorf("it was not read: %s", page.Error)
	case page.Title != site.title || page.Words != site.words:
		return fmt.Errorf("the report has %q in %d words, and the site %q in %d", page.Title, page.Words, site.title, site.words)
	case page.Attempt != attempt.Number:
		return fmt.Errorf("attempt %d read it, but by the checkpoints it was attempt %d's", page.Attempt, attempt.Number)
	case site.hits < 1 || site.hits > allowedHits:
		return fmt.Errorf("its site served it %d times", site.hits)
	}
	return nil
}

// attemptFor returns the attempt that had to read the page at index. The
// workload checkpoints once a page, so checkpoint N holds the first N pages.
func (r record) attemptFor(index int) (owner schemas.Attempt) {
	for _, attempt := range r.status.Attempts {
		if attempt.ResumedFrom <= int64(index) {
			owner = attempt
		}
	}
	return owner
}

// describe prints a line for each attempt.
func (r record) describe(out io.Writer) {
	for _, attempt := range r.status.Attempts {
		var first, last int
		for _, page := range r.report.Pages {
			if page.Attempt == attempt.Number {
				first, last = cmp.Or(first, page.Number), page.Number
			}
		}
		pages := "no report"
		if last > 0 {
			pages = fmt.Sprintf("pages %d-%d", first, last)
		}
		say(out, "%-*s attempt %d  %-11s  peak %9v of %v  %s", nameWidth, r.name, attempt.Number, pages,
			schemas.Size(attempt.PeakMemoryBytes), schemas.Size(attempt.MemoryBytes), attempt.Outcome)
	}
}
