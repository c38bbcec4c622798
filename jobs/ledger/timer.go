package ledger

import (
	"context"
	"time"
)

// Timer ends a sandbox's run at a set time, however busy it is. The zero Timer is none.
type Timer struct {
	// End is zero until the sandbox can run commands, which starts the Term.
	End  time.Time     `json:"end,omitzero"`
	Term time.Duration `json:"term,omitempty"`
	// Action follows the end, unless Once replaces it for this time.
	Action Action `json:"action,omitempty"`
	Once   Action `json:"once,omitempty"`
	// Paused is set from the end of a run to the start of the next. Meanwhile
	// the sandbox's URLs wake it only with WakesOnVisit.
	Paused       bool `json:"paused,omitempty"`
	WakesOnVisit bool `json:"wakes_on_visit,omitempty"`
}

// Action is what becomes of a sandbox when its timer ends.
type Action string

// The actions.
const (
	Delete Action = "delete"
	Pause  Action = "pause"
	// PauseFiles keeps the files, and not the processes.
	PauseFiles Action = "pause-files"
)

// minResumedTerm keeps a short term from ending the run that a visit has just begun.
const minResumedTerm = 5 * time.Minute

func (t *Timer) start(now time.Time) {
	if t.Action != "" && t.End.IsZero() {
		t.End = now.Add(t.Term)
	}
}

// Due is the action that a sandbox's timer calls for now, if any.
func (e *Entry) Due() Action {
	switch t := e.Sandbox.Timer; {
	case t.End.IsZero() || t.End.After(e.Now):
		return ""
	case t.Once != "":
		return t.Once
	default:
		return t.Action
	}
}

// Paused reports whether a sandbox's timer has ended its run, or is about to.
func (e *Entry) Paused() bool { return e.Sandbox.Timer.Paused || e.Due() != "" }

func (tx *txn) updateTimers() {
	if end := tx.Sandbox.Timer.End; end.IsZero() {
		tx.do("ZREM", timersKey, tx.ID)
	} else {
		tx.do("ZADD", timersKey, end.UnixMilli(), tx.ID)
	}
}

// TimersEnded returns up to n sandboxes whose timers ran out before a time.
func (l *Ledger) TimersEnded(ctx context.Context, before time.Time, n int) ([]string, error) {
	return l.due(ctx, timersKey, before, n)
}

// SetTimer edits a sandbox's timer. It gives edit the ledger's time.
func (l *Ledger) SetTimer(ctx context.Context, seen *Record, edit func(t *Timer, now time.Time)) (*Entry, error) {
	if seen.Sandbox.Timer == (Timer{}) {
		if err := l.requireFormat(ctx, "E2B's API"); err != nil {
			return nil, err
		}
	}
	return l.updateIncarnation(ctx, seen, func(tx *txn) error {
		edit(&tx.Sandbox.Timer, tx.Now)
		return nil
	})
}

// Postpone lets a sandbox that could not be paused run on, so that its owner can make room for its files.
func (l *Ledger) Postpone(ctx context.Context, seen *Record) (*Entry, error) {
	return l.SetTimer(ctx, seen, func(t *Timer, now time.Time) {
		if !t.End.IsZero() && !t.End.After(now) {
			t.End, t.Once = time.Time{}, ""
			if t.Action != "" {
				t.End = now.Add(max(t.Term, minResumedTerm))
			}
		}
	})
}

// EndRun takes the action that is due, and returns it. A pause is not taken while the sandbox has a VM.
func (l *Ledger) EndRun(ctx context.Context, seen *Record) (_ *Entry, taken Action, _ error) {
	e, err := l.updateIncarnation(ctx, seen, func(tx *txn) error {
		switch taken = tx.Due(); {
		case taken == Delete:
			tx.removes = true
			return nil
		case taken == "" || tx.Token != "":
			taken = ""
			return errUnchanged
		case taken == PauseFiles:
			tx.dropProcesses()
		}
		t := &tx.Sandbox.Timer
		t.End, t.Term, t.Once, t.Paused = time.Time{}, max(t.Term, minResumedTerm), "", true
		return nil
	})
	return e, taken, err
}

// dropProcesses has a sandbox that has no VM wake with its files alone, as it was asked to.
func (tx *txn) dropProcesses() {
	tx.Stored, tx.Dropped, tx.Memory = nil, "", int64(tx.VM.Memory)
	tx.Events++
}
