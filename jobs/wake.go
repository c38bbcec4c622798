package jobs

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/jobs/queue"
	"github.com/rekindle-vm/rekindle/jobs/telemetry"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxStarts bounds how often one call has a sandbox started.
const maxStarts = 3

// WakeSandbox returns a sandbox once it can run a command. A lost one comes back
// with its last saved files.
func (s *Service) WakeSandbox(ctx context.Context, id string) (schemas.Sandbox, error) {
	box, err := s.sandboxWithTimeout(ctx, id)
	if err != nil {
		return schemas.Sandbox{}, err
	}
	return sandboxStatus(s.backend.wake(ctx, box, revive))
}

// Locate wakes a sandbox if it sleeps, and returns the URL of its runner. A lost
// one is an error, so that its user does not unknowingly continue with older files.
func (s *Service) Locate(ctx context.Context, id string) (string, error) {
	box, err := s.sandboxWithTimeout(ctx, id)
	if err == nil {
		box, err = s.backend.wake(ctx, box, call)
	}
	if err != nil {
		return "", classify(err)
	}
	return box.Sandbox.Address, nil
}

// LocateAwake is Locate for a caller that must neither wake the sandbox nor keep it awake.
func (s *Service) LocateAwake(ctx context.Context, id string) (string, error) {
	switch box, err := s.sandboxWithTimeout(ctx, id); {
	case err != nil:
		return "", classify(err)
	case box.State != schemas.StateRunning:
		return "", errorf(ErrConflict, "sandbox %q is %s", id, box.State)
	case box.Sandbox.Address == "":
		return "", errorf(ErrConflict, "sandbox %q is waking", id)
	default:
		return box.Sandbox.Address, nil
	}
}

func (s *Service) sandboxWithTimeout(ctx context.Context, id string) (box *ledger.Entry, _ error) {
	err := withStoreTimeout(ctx, "Redis", func(ctx context.Context) (err error) {
		box, err = s.sandbox(ctx, id)
		return err
	})
	return box, err
}

// reason is why a sandbox is woken. Each wakes those that the one before it does.
type reason int

const (
	visit  reason = iota // a request at one of its URLs
	call                 // also wakes one that its timer has paused
	revive               // also wakes one that was lost
)

// wake returns a sandbox once it can run a command. Other servers may be waking it too.
func (b *Backend) wake(ctx context.Context, box *ledger.Entry, why reason) (_ *ledger.Entry, err error) {
	if box, err = b.settle(ctx, box); err != nil {
		return nil, err
	}
	w := waker{Backend: b, why: why, began: time.Now(), round: box.Round}
	if box.State == schemas.StateRunning {
		w.round-- // this start is one that the caller waits for
	} else {
		var end func()
		ctx, end = b.Telemetry.Sandbox(ctx, "wake", box.SandboxID())
		defer end()
	}
	for {
		if ready, err := w.step(ctx, box); ready || err != nil {
			return box, err
		}
		if box, err = w.poll(ctx, box); err != nil {
			return nil, err
		}
	}
}

// poll reads the sandbox again, once it has booted or after a pause that grows with the wait.
func (w *waker) poll(ctx context.Context, box *ledger.Entry) (*ledger.Entry, error) {
	if !isBooting(box) || !w.awaitBoot(ctx, box) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(min(time.Since(w.began)/64+time.Millisecond, 250*time.Millisecond)):
		}
	}
	w.read = time.Now()
	return w.Reread(ctx, box)
}

func isBooting(box *ledger.Entry) bool {
	return box.State == schemas.StateRunning && box.Sandbox.Address == ""
}

// awaitBoot waits on the runner, since reading the ledger over and over would take the processor from the boot.
func (b *Backend) awaitBoot(ctx context.Context, box *ledger.Entry) (booted bool) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answer, _ := b.Queue.CallSandbox(ctx, box.Token, queue.Await) // the ledger tells what has become of a silent one
	return answer == queue.Yes
}

// waker is the state of one wait for a sandbox to wake, or to sleep.
type waker struct {
	*Backend
	why   reason
	began time.Time
	round int       // the last one that ended before the call
	read  time.Time // when the ledger was last asked

	// silent is the token of a claim whose runner has yet to answer, and has until deadline.
	silent   string
	deadline time.Time
}

func (w *waker) step(ctx context.Context, box *ledger.Entry) (ready bool, _ error) {
	id, tried := box.VM.ID, box.Round > w.round
	switch {
	case box.Sandbox.Kept:
		return false, errorf(ErrConflict, "sandbox %q is a snapshot, and never wakes: fork it", id)
	case w.why == visit && box.Paused() && !box.Sandbox.Timer.WakesOnVisit:
		return false, errorf(ErrPaused, "sandbox %q is paused: wake it, or connect to it with an E2B SDK", id)
	case isBooting(box):
		return false, nil
	case box.State == schemas.StateRunning:
		answer, err := w.call(ctx, box, queue.Touch)
		return answer == queue.Yes, err
	case box.State == ledger.Lost && w.why != revive:
		return false, lostError(box)
	case tried && box.Attempts[0].Permanent:
		return false, errorf(ErrInvalid, "sandbox %q cannot start: %s", id, explain(box))
	case tried && box.Attempts[0].Field == "memory":
		return false, errorf(ErrNoRoom, "no room for sandbox %q: %s", id, explain(box))
	case box.Round >= w.round+maxStarts, tried && box.Attempts[0].RetryAfter > 0:
		return false, errorf(ErrUnavailable, "sandbox %q did not start: %s", id, explain(box))
	}
	return false, w.place(ctx, box)
}

func lostError(box *ledger.Entry) error {
	return errorf(ErrLost, "sandbox %q was lost: %s", box.VM.ID, explain(box))
}

// explain says why a sandbox does not run, and what to do.
func explain(box *ledger.Entry) string {
	status := box.SandboxStatus()
	return fmt.Sprintf("%s. %s", status.Message, status.Advice)
}

// call asks a sandbox's runner, and returns no answer if that is silent.
func (w *waker) call(ctx context.Context, box *ledger.Entry, verb queue.Verb) (answer queue.Answer, _ error) {
	err := w.ask(ctx, box, func(ctx context.Context) (err error) {
		answer, err = w.Queue.CallSandbox(ctx, box.Token, verb)
		return err
	})
	return answer, err
}

// ask makes a request of a sandbox's runner. A runner also falls silent when it has just let
// the sandbox go, so silence is an error only once the ledger, read after it, still names that claim.
func (w *waker) ask(ctx context.Context, box *ledger.Entry, request func(context.Context) error) error {
	if w.silent != box.Token {
		w.silent, w.deadline = box.Token, time.Now().Add(answerTimeout)
	} else if !w.read.Before(w.deadline) {
		return cmp.Or(w.checkNATS(ctx), errorf(ErrUnavailable,
			"runner %s, which has sandbox %q, does not answer; unless it does within %s, the sandbox is lost",
			box.Attempts[0].Runner, box.VM.ID, box.Lease))
	}
	asking, cancel := context.WithDeadline(ctx, w.deadline)
	defer cancel()
	if request(asking) == nil {
		w.silent = ""
	}
	return nil
}

// maxAsked bounds how many runners one placement asks, unless more report capacity.
const maxAsked = 8

// place has a runner claim a sandbox. After nil, the caller should read the ledger again.
func (b *Backend) place(ctx context.Context, box *ledger.Entry) error {
	_, end := b.Telemetry.Sandbox(ctx, "place", box.SandboxID())
	defer end()
	fleet, err := b.Ledger.Fleet(ctx)
	if err != nil {
		return err
	}
	serving := fleet.For(&box.Record)
	if largest := serving.Largest(); largest < box.Memory && largest >= int64(box.VM.Memory) {
		return b.Ledger.ShrinkSandbox(ctx, box)
	} else if largest < box.Memory {
		why, advice := box.WhyWaiting(fleet)
		return errorf(ErrNoRoom, "no room for sandbox %q: %s. %s", box.VM.ID, why, advice)
	}

	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var silent ledger.Fleet
	for r := range hedge(asking, candidates(serving, box.Memory), b.offerSandbox(box)) {
		switch {
		case r.err != nil:
			silent = append(silent, r.runner)
		case r.answer == queue.Yes:
			return nil
		case r.answer == queue.Capped:
			return errorf(ErrNoRoom, "no room for sandbox %q: owner %s has as many VMs as one owner may. End one of them, or put it to sleep.", box.VM.ID, box.Owner)
		}
	}
	if now, err := b.Reread(ctx, box); err != nil || now.Round != box.Round {
		return err // a slow runner has claimed it, or another server has placed it in the last free capacity
	}
	if len(silent) > 0 {
		if err := b.checkNATS(ctx); err != nil {
			return err
		}
	}
	if silent.CanFit(box.Memory) {
		return errorf(ErrUnavailable, "cannot start sandbox %q: no answer from %s, and no other runner on queue %s has room",
			box.VM.ID, nameRunners(silent), box.Queue)
	}
	return errorf(ErrNoRoom, "no room for sandbox %q: no runner on queue %s has %s and a VM free. End other tasks or sandboxes, or add a runner.",
		box.VM.ID, box.Queue, schemas.Size(box.Memory))
}

// candidates puts the emptiest runners first. It keeps some full ones, since
// their reports may be a moment old.
func candidates(runners ledger.Fleet, memory int64) ledger.Fleet {
	free := func(r schemas.Runner) int64 { return r.FreeMemoryBytes * int64(min(r.MaxVMs-r.VMs, 1)) }
	rand.Shuffle(len(runners), func(i, j int) { runners[i], runners[j] = runners[j], runners[i] })
	slices.SortStableFunc(runners, func(a, b schemas.Runner) int { return cmp.Compare(free(b), free(a)) })
	for i, runner := range runners {
		if i >= maxAsked && free(runner) < memory {
			return runners[:i]
		}
	}
	return runners
}

// offerSandbox returns the call that asks one runner. Its Yes means that the
// sandbox is claimed, by that runner or another.
func (b *Backend) offerSandbox(box *ledger.Entry) func(context.Context, schemas.Runner) (queue.Answer, error) {
	return func(ctx context.Context, runner schemas.Runner) (queue.Answer, error) {
		for {
			answer, err := b.Queue.Place(ctx, runner.Name, queue.Placement{
				Ticket: box.Ticket(), Memory: box.Memory, MaxMemory: int64(box.Sandbox.MaxMemory), Traceparent: telemetry.Traceparent(ctx),
			})
			if answer != queue.Later {
				return answer, err
			}
			// Its claim for another caller may be about to succeed, or be stuck without Redis.
			if now, err := b.Reread(ctx, box); err != nil || now.Round != box.Round {
				return queue.Yes, err
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func nameRunners(runners ledger.Fleet) string {
	const shown = 3
	var names []string
	for _, r := range runners {
		names = append(names, r.Name)
	}
	switch slices.Sort(names); {
	case len(names) == 1:
		return "runner " + names[0]
	case len(names) > shown:
		return fmt.Sprintf("runners %s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return "runners " + strings.Join(names, ", ")
}
