package chaos

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/schemas"
)

// transcript is a task's output, divided by attempt.
type transcript struct {
	text     []byte
	attempts map[int]*printed
}

// printed is one attempt's part of a transcript.
type printed struct {
	from, to, repeats int
}

func newTranscript(pieces []schemas.Output) transcript {
	t, newest := transcript{attempts: map[int]*printed{}}, 0
	for _, piece := range pieces {
		if piece.Attempt > newest {
			newest = piece.Attempt
			t.attempts[newest] = &printed{from: len(t.text), repeats: int(piece.Repeats)}
		}
		// The stream cannot fence, so what a cut link held back may come after its attempt's end.
		if piece.Attempt == newest {
			t.text = append(t.text, piece.Data...)
			t.attempts[newest].to = len(t.text)
		}
	}
	return t
}

// of returns the reports that an attempt printed.
func (t transcript) of(attempt int) []worker.Report {
	if p := t.attempts[attempt]; p != nil {
		return parseReports(t.text[p.from:p.to])
	}
	return nil
}

// parseReports gives the zero Report for a line that is none.
func parseReports(text []byte) (reports []worker.Report) {
	for line := range bytes.Lines(text) {
		var r worker.Report
		if json.Unmarshal(line, &r) != nil || r.Line() != string(line) {
			r = worker.Report{}
		}
		reports = append(reports, r)
	}
	return reports
}

// follows reports whether a process could print next directly after last.
func follows(next, last worker.Report) bool {
	return !next.Start && next.Process == last.Process && next.StepLog.Extends(last.StepLog) && len(next.StepLog) == len(last.StepLog)+1
}

// output checks that each attempt's lines follow one another, from where it says that it began.
func (c *checker) output() {
	t := newTranscript(c.Output)
	for _, a := range c.Status.Attempts {
		lines := t.of(a.Number)
		for i := 1; i < len(lines); i++ {
			c.require(follows(lines[i], lines[i-1]), wholeStreams, "attempt %d printed %+v after %+v", a.Number, lines[i], lines[i-1])
		}
		if len(lines) > 0 {
			c.firstLine(a, lines[0], t)
		}
	}
	if reports := parseReports(t.text); c.Status.State == schemas.StateSucceeded {
		c.require(len(reports) > 0 && slices.Equal(reports[len(reports)-1].StepLog, c.FilesSteps), wholeStreams, "its output does not end with the steps %v", c.FilesSteps)
	}
	if followed := newTranscript(c.FollowedOutput); c.Follow && c.UserError == "" {
		same := func(a, b *printed) bool { return *a == *b }
		c.require(bytes.Equal(followed.text, t.text) && maps.EqualFunc(followed.attempts, t.attempts, same),
			wholeStreams, "a follower got %q, or other repeats, and the output is %q", followed.text, t.text)
	}
}

// firstLine checks that an attempt goes on from the last line that it does not say it repeats.
func (c *checker) firstLine(a schemas.Attempt, first worker.Report, t transcript) {
	p := t.attempts[a.Number]
	c.require(first.Process == c.processOf(a.Number), noStaleWrite, "attempt %d began with %s, and ran process %d", a.Number, a.BeganWith, first.Process)
	if a.BeganWith != schemas.FromSnapshot {
		c.require(first.Start, wholeStreams, "attempt %d lost its output before %+v", a.Number, first)
		c.require(p.repeats == 0, exactRepeats, "attempt %d began with %s, and repeats %d bytes", a.Number, a.BeganWith, p.repeats)
		return
	}
	if !c.require(p.repeats <= p.from, exactRepeats, "attempt %d repeats %d bytes of %d", a.Number, p.repeats, p.from) {
		return
	}
	var last worker.Report
	if kept := parseReports(t.text[:p.from-p.repeats]); len(kept) > 0 {
		last = kept[len(kept)-1]
	}
	c.require(follows(first, last) || first.Start && last.Process < first.Process, exactRepeats,
		"attempt %d says that it repeats %d bytes, which leaves %+v, and goes on with %+v", a.Number, p.repeats, last, first)
}
