package ledger

import (
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// A change usually knows what it would read: a new task is absent, a fresh one is
// as its work message says, and a claim's is as its last write left it.
// So it first tries to commit on that guess. The commit checks a guess as it does a
// read, and a wrong one costs a round trip.

// estimateLife is how long Redis's time is reckoned from one reply.
const estimateLife = time.Second

// estimate is what the latest replies said of the ledger as a whole.
type estimate struct {
	mu     sync.Mutex
	ledger string
	// now was Redis's time, somewhat before at was this host's.
	now, at time.Time
}

func (s *estimate) note(ledger string, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A reply that was slow to arrive must not turn the clock back.
	if age := time.Since(s.at); ledger != s.ledger || age > estimateLife || now.After(s.now.Add(age)) {
		s.ledger, s.now, s.at = ledger, now, time.Now()
	}
}

func (s *estimate) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.at = time.Time{}
}

// Answering reports whether Redis has just answered, and has not failed since.
func (l *Ledger) Answering() bool { return l.seen.guess(&Task{}) != nil }

// guess returns a task as if it had just been read, or nil if Redis has not answered lately.
// The zero Task stands for one that does not exist.
func (s *estimate) guess(t *Task) *Task {
	s.mu.Lock()
	defer s.mu.Unlock()
	age := time.Since(s.at)
	if t == nil || age > estimateLife {
		return nil
	}
	guess := t.clone()
	guess.Ledger, guess.Now = s.ledger, s.now.Add(age).Truncate(time.Microsecond)
	if guess.Now.Before(t.Now) { // another host's reckoning may be a little ahead
		guess.Now = t.Now
	}
	return guess
}

// InitialRecord is a record as it was admitted, less the large parts that its spec has too.
type InitialRecord struct {
	Record Record `json:"record"`
	Rev    string `json:"rev"`
}

// InitialRecord is nil unless the task's only event is its first, and is published.
func (t *Task) InitialRecord() *InitialRecord {
	if t.Events != 1 || len(t.outbox) > 0 {
		return nil
	}
	n := &InitialRecord{t.Record, t.rev}
	n.Record.Tags, n.Record.Blobs = nil, nil
	return n
}

// Task is the guess that a first claim starts from. It is nil if n is.
func (n *InitialRecord) Task(spec schemas.Task) *Task {
	if n == nil {
		return nil
	}
	t := &Task{Record: n.Record, Spec: spec, Now: n.Record.CreatedAt, rev: n.Rev}
	t.Tags, t.Blobs = spec.Tags, spec.Blobs()
	return t
}

// clone copies what a change edits in place.
func (t *Task) clone() *Task {
	c := *t
	c.Attempts, c.outbox = slices.Clone(t.Attempts), slices.Clone(t.outbox)
	if t.Sandbox != nil {
		c.Sandbox = new(*t.Sandbox)
	}
	return &c
}
