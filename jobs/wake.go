package jobs

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// maxStarts bounds how often one call has a sandbox started.
	maxStarts = 3
	// maxAsked bounds how many runners one placement asks, unless more report room.
	maxAsked = 8
	// silencePatience covers a runner that has just let a sandbox go, and is about to say so.
	silencePatience = 2 * time.Second
)

// WakeSandbox returns a sandbox once it can run a command. A lost one comes back
// with its last saved files.
func (s *Service) WakeSandbox(ctx context.Context, id string) (schemas.Sandbox, error) {
	t, err := s.sandbox(ctx, id)
	if err != nil {
		return schemas.Sandbox{}, err
	}
	return sandboxStatus(s.backend.wake(ctx, t, true))
}

// Locate wakes a sandbox if it sleeps, and returns the URL of its runner. A lost
// one is an error, so that its user does not carry on unawares with older files.
func (s *Service) Locate(ctx context.Context, id string) (string, error) {
	t, err := s.sandbox(ctx, id)
	if err == nil {
		t, err = s.backend.wake(ctx, t, false)
	}
	if err != nil {
		return "", classify(err)
	}
	return t.Sandbox.Address, nil
}

// wake takes a sandbox to where it can run a command. Other servers may be at it too.
func (b *Backend) wake(ctx context.Context, t *ledger.Task, revive bool) (_ *ledger.Task, err error) {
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
		if t, err = b.reread(ctx, t); err != nil {
			return nil, err
		}
	}
}

// waking is one call's progress towards a ready sandbox.
type waking struct {
	*Backend
	revive      bool
	began       time.Time
	round       int // the last one that ended before the call
	silentSince time.Time
}

func (w *waking) step(ctx context.Context, t *ledger.Task) (ready bool, _ error) {
	id, tried := t.Spec.ID, t.Round > w.round
	switch {
	case t.State == schemas.StateRunning && t.Sandbox.Address == "":
		return false, nil // it is booting
	case t.State == schemas.StateRunning:
		return w.touch(ctx, t)
	case t.State == ledger.Lost && !w.revive:
		return false, errorf(ErrLost, "sandbox %q was lost: %s. Wake it, or create it again, to go on from its last saved files", id, t.Message)
	case tried && t.Attempts[0].Permanent:
		return false, errorf(ErrInvalid, "sandbox %q cannot start: %s", id, t.Message)
	case t.Round >= w.round+maxStarts:
		return false, errorf(ErrUnavailable, "sandbox %q did not start: %s", id, t.Message)
	}
	return false, w.place(ctx, t)
}

func (w *waking) touch(ctx context.Context, t *ledger.Task) (ready bool, _ error) {
	asked := time.Now()
	answer, err := w.Queue.CallSandbox(ctx, t.Token, queue.Touch)
	if err == nil {
		w.silentSince = time.Time{}
		return answer == queue.Yes, nil
	}
	if w.silentSince = cmp.Or(w.silentSince, asked); time.Since(w.silentSince) < silencePatience {
		return false, nil
	}
	return false, errorf(ErrUnavailable, "runner %s, which has sandbox %q, does not answer; unless it does within %s, the sandbox is lost",
		t.Attempts[0].Runner, t.Spec.ID, t.Lease)
}

// place asks runners to host a sandbox, the emptiest first. It asks full ones
// too, since their reports may be a moment old.
func (b *Backend) place(ctx context.Context, t *ledger.Task) error {
	fleet, err := b.Ledger.Fleet(ctx)
	if err != nil {
		return err
	}
	serving := fleet.Serving(t.Queue)
	if serving.Largest() < t.Memory {
		return errorf(ErrNoRoom, "no room for sandbox %q: %s", t.Spec.ID, whyWaiting(t, fleet))
	}
	free := func(r schemas.Runner) int64 { return r.FreeMemoryBytes * int64(min(r.MaxVMs-r.VMs, 1)) }
	rand.Shuffle(len(serving), func(i, j int) { serving[i], serving[j] = serving[j], serving[i] })
	slices.SortStableFunc(serving, func(a, b schemas.Runner) int { return cmp.Compare(free(b), free(a)) })

	for i, runner := range serving {
		if i >= maxAsked && free(runner) < t.Memory {
			break
		}
		switch answer, _ := b.Queue.Place(ctx, runner.Name, queue.Placement{Ticket: t.Ticket(), Memory: t.Memory}); answer {
		case queue.Yes, queue.Later:
			return nil
		case queue.Capped:
			return errorf(ErrNoRoom, "no room for sandbox %q: owner %s has as many VMs as one owner may", t.Spec.ID, t.Owner)
		default: // full, or silent
		}
	}
	if now, err := b.reread(ctx, t); err != nil || now.Round != t.Round {
		return err // another server has placed it, perhaps in the last room
	}
	return errorf(ErrNoRoom, "no room for sandbox %q: no runner on queue %s has %s and a VM free", t.Spec.ID, t.Queue, schemas.Size(t.Memory))
}
