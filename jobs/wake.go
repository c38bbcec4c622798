package jobs

import (
	"cmp"
	"context"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxStarts bounds how often one call has a sandbox started.
const maxStarts = 3

// WakeSandbox returns a sandbox once it can run a command. A lost one comes back
// with its last saved files.
func (s *Service) WakeSandbox(ctx context.Context, id string) (schemas.Sandbox, error) {
	t, err := s.sandboxPromptly(ctx, id)
	if err != nil {
		return schemas.Sandbox{}, err
	}
	return sandboxStatus(s.backend.wake(ctx, t, true))
}

// Locate wakes a sandbox if it sleeps, and returns the URL of its runner. A lost
// one is an error, so that its user does not carry on unawares with older files.
func (s *Service) Locate(ctx context.Context, id string) (string, error) {
	t, err := s.sandboxPromptly(ctx, id)
	if err == nil {
		t, err = s.backend.wake(ctx, t, false)
	}
	if err != nil {
		return "", classify(err)
	}
	return t.Sandbox.Address, nil
}

func (s *Service) sandboxPromptly(ctx context.Context, id string) (t *ledger.Entry, _ error) {
	err := promptly(ctx, "Redis", func(ctx context.Context) (err error) {
		t, err = s.sandbox(ctx, id)
		return err
	})
	return t, err
}

// wake takes a sandbox to where it can run a command. Other servers may be at it too.
func (b *Backend) wake(ctx context.Context, t *ledger.Entry, revive bool) (_ *ledger.Entry, err error) {
	w := waking{Backend: b, revive: revive, began: time.Now(), round: t.Round}
	if t.State == schemas.StateRunning {
		w.round-- // this start is one that the caller waits for
	}
	for {
		if ready, err := w.step(ctx, t); ready || err != nil {
			return t, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(min(time.Since(w.began)/64+time.Millisecond, 250*time.Millisecond)):
		}
		w.read = time.Now()
		if t, err = b.reread(ctx, t); err != nil {
			return nil, err
		}
	}
}

// waking is one call's progress towards a ready sandbox.
type waking struct {
	*Backend
	revive bool
	began  time.Time
	round  int       // the last one that ended before the call
	read   time.Time // when the ledger was last asked

	// silent is the claim whose runner has yet to answer, and has until deadline.
	silent   string
	deadline time.Time
}

func (w *waking) step(ctx context.Context, t *ledger.Entry) (ready bool, _ error) {
	id, tried := t.VM.ID, t.Round > w.round
	switch {
	case t.State == schemas.StateRunning && t.Sandbox.Address == "":
		return false, nil // it is booting
	case t.State == schemas.StateRunning:
		return w.touch(ctx, t)
	case t.State == ledger.Lost && !w.revive:
		return false, errorf(ErrLost, "sandbox %q was lost: %s. Wake it, or create it again, to go on from its last saved files", id, t.Message)
	case tried && t.Attempts[0].Permanent:
		return false, errorf(ErrInvalid, "sandbox %q cannot start: %s", id, t.Message)
	case t.Round >= w.round+maxStarts, tried && t.Attempts[0].RetryAfter > 0:
		return false, errorf(ErrUnavailable, "sandbox %q did not start: %s", id, t.Message)
	}
	return false, w.place(ctx, t)
}

// touch asks a sandbox's runner to keep it awake for a call. A runner also falls
// silent when it has just let the sandbox go, so silence is an error only once
// the ledger, read after it, still names that claim.
func (w *waking) touch(ctx context.Context, t *ledger.Entry) (ready bool, _ error) {
	if w.silent != t.Token {
		w.silent, w.deadline = t.Token, time.Now().Add(answerTimeout)
	} else if !w.read.Before(w.deadline) {
		return false, cmp.Or(w.checkNATS(ctx), errorf(ErrUnavailable,
			"runner %s, which has sandbox %q, does not answer; unless it does within %s, the sandbox is lost",
			t.Attempts[0].Runner, t.VM.ID, t.Lease))
	}
	asking, cancel := context.WithDeadline(ctx, w.deadline)
	defer cancel()
	answer, err := w.Queue.CallSandbox(asking, t.Token, queue.Touch)
	if err == nil {
		w.silent = ""
	}
	return answer == queue.Yes, nil
}
