// Package request keeps what a task's program has asked of its runner, for the init and for simulated guests.
//
// A request stays in the table until it is answered, and the runner keeps nothing of it. So it
// outlives control connections and snapshots: whichever runner comes next finds it, and serves it again.
package request

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// The errors of a request that do not come from the runner.
var (
	ErrTimedOut = errors.New("the time is up")
	ErrNotATask = errors.New("only a task can spawn, wait, fetch, receive or sleep, and this is a sandbox")
	ErrTooMany  = fmt.Errorf("%d calls are waiting already, which is the most: name several children in one wait", proto.MaxWaits)

	errTaken = errors.New("another receiver has taken the signal")
)

// Table is safe for concurrent use.
type Table struct {
	transfers chan struct{}
	// taking is held while a signal is handed over, so that none is seen by the program and missing from the count.
	taking sync.Mutex

	mu sync.Mutex
	// taken is nil unless the guest is a task's.
	taken   map[string]int
	entries map[proto.RequestID]*entry
	waits   int
	version uint64
	// changed is closed and replaced with each version.
	changed chan struct{}
}

// Call is a request as the program makes it.
type Call struct {
	proto.Request
	// Until, unless it is zero, is when it times out. It is read on the wall clock, which alone counts the time in a snapshot.
	Until time.Time
}

// NewTable returns a table that refuses every call until it is configured.
func NewTable() *Table {
	return &Table{transfers: make(chan struct{}, proto.MaxTransfers), entries: map[proto.RequestID]*entry{}, version: 1, changed: make(chan struct{})}
}

// Configure takes what concerns the table from the guest's config.
func (t *Table) Configure(config proto.Config) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if config.ServesRequests {
		t.taken = map[string]int{}
		maps.Copy(t.taken, config.Taken)
	}
}

// Do makes a call, and writes its answer to w. A signal counts as taken only if that succeeds.
// The time before the answer begins is spent inside rest, which must call its argument.
func (t *Table) Do(ctx context.Context, call Call, w io.Writer, rest func(wait func())) error {
	if !call.Verb.Waits() {
		select {
		case t.transfers <- struct{}{}:
			defer func() { <-t.transfers }()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	for {
		if err := t.try(ctx, call, w, rest); !errors.Is(err, errTaken) {
			return err
		}
	}
}

func (t *Table) try(ctx context.Context, call Call, w io.Writer, rest func(wait func())) error {
	e, err := t.add(call)
	if err != nil {
		return err
	}
	defer t.remove(e)
	var first piece
	rest(func() { first = e.next(ctx) })
	if call.Verb == proto.Receive {
		return t.take(e, first, w)
	}
	for p := first; ; p = e.next(ctx) {
		if err := p.writeTo(w); err != nil || p.last {
			return err
		}
	}
}

// take hands over a signal, which is always one piece.
func (t *Table) take(e *entry, signal piece, w io.Writer) error {
	t.taking.Lock()
	defer t.taking.Unlock()
	if t.taken[e.Name] != e.Taken {
		return errTaken
	}
	if err := signal.writeTo(w); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.taken[e.Name]++
	return nil
}

func (t *Table) add(call Call) (*entry, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.taken == nil:
		return nil, ErrNotATask
	case call.Verb.Waits() && t.waits == proto.MaxWaits:
		return nil, ErrTooMany
	case call.Verb.Waits():
		t.waits++
	}
	call.Taken = t.taken[call.Name]
	e := newEntry(proto.RequestID(t.version), call)
	t.entries[e.id] = e
	t.announce()
	return e, nil
}

func (t *Table) remove(e *entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.Verb.Waits() {
		t.waits--
	}
	delete(t.entries, e.id)
	close(e.removed)
	t.announce()
}

func (t *Table) announce() {
	t.version++
	close(t.changed)
	t.changed = make(chan struct{})
}

// List returns what is pending, and a channel that is closed once that has changed.
func (t *Table) List() (_ proto.Requests, changed <-chan struct{}) {
	t.taking.Lock()
	defer t.taking.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	return proto.Requests{Version: t.version, IDs: slices.Sorted(maps.Keys(t.entries)), Taken: maps.Clone(t.taken)}, t.changed
}

func (t *Table) find(id proto.RequestID) (*entry, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[id]; e != nil {
		return e, nil
	}
	return nil, errGone
}
