package ledger

import (
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// A change can usually skip its read, because it can guess the entry: a submitted task
// does not exist yet, a newly queued one is as its work message says, and a claimed one
// is as the claim's last write left it. The commit checks the revision either way, so a
// wrong guess only costs a round trip.

// estimateLife is how long Redis's time is extrapolated from one reply.
const estimateLife = time.Second

// estimate is the ledger's id and Redis's time, as the latest replies gave them.
type estimate struct {
	mu     sync.Mutex
	ledger string
	// now is Redis's time as of the last reply, and at is this host's.
	now, at time.Time
	failed  bool
}

// observe takes in Redis's time at some moment since it was asked. A reply can wait seconds
// for a replica, so the estimate changes only as far as it must to agree with that.
func (s *estimate) observe(ledger string, earliest, asked time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	arrived := time.Now()
	latest := earliest.Add(arrived.Sub(asked))
	now := s.now.Add(arrived.Sub(s.at))
	if now.Before(earliest) {
		now = earliest
	} else if now.After(latest) {
		now = latest
	}
	s.ledger, s.now, s.at, s.failed = ledger, now, arrived, false
}

func (s *estimate) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failed = true
}

// Reachable reports whether Redis has just answered, and has not failed since.
func (l *Ledger) Reachable() bool { return l.estimate.guess(&Entry{}) != nil }

// guess returns an entry as if it had just been read, or nil if Redis has not answered lately.
// The zero Entry stands for one that does not exist.
func (s *estimate) guess(e *Entry) *Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	age := time.Since(s.at)
	if e == nil || s.failed || age > estimateLife {
		return nil
	}
	guess := e.clone()
	guess.LedgerID, guess.Now = s.ledger, s.now.Add(age).Truncate(time.Microsecond)
	if guess.Now.Before(e.Now) { // another host's estimate may be a little ahead
		guess.Now = e.Now
	}
	return guess
}

// InitialRecord is a record as it was admitted, without the large parts that its spec has too.
type InitialRecord struct {
	Record Record `json:"record"`
	Rev    string `json:"rev"`
}

// InitialRecord is nil unless the task's only event is its first, and is published.
func (e *Entry) InitialRecord() *InitialRecord {
	if e.Events != 1 || len(e.outbox) > 0 {
		return nil
	}
	n := &InitialRecord{e.Record, e.rev}
	n.Record.Tags, n.Record.Blobs = nil, nil
	return n
}

// Entry is the guess that a first claim starts from. It is nil if n is.
func (n *InitialRecord) Entry(spec schemas.Task) *Entry {
	if n == nil {
		return nil
	}
	e := &Entry{Record: n.Record, VM: spec.VM(), TaskSpec: spec.WithDefaults(), Now: n.Record.CreatedAt, rev: n.Rev}
	e.Tags, e.Blobs = spec.Tags, e.VM.Blobs()
	return e
}
