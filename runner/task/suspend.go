package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/runner/attempt"
	"github.com/rekindle-vm/rekindle/runner/vm"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// lookEvery is how often a task that waits with its VM is looked at.
	lookEvery = time.Second
	// suspendAfter is how long it must have done nothing else. That doubles with
	// every attemptsPerDoubling attempts, since each suspension adds one to its record.
	suspendAfter        = 3 * time.Second
	attemptsPerDoubling = 50
	// minSuspension is the shortest time for which leaving is worth its cost.
	minSuspension = 5 * time.Second
	// An idle daemon's timers may use one part in idleShare of a processor.
	idleShare = 20
)

var errAtWork = errors.New("its other processes are at work")

// sample is what a task had done by some time.
type sample struct {
	proto.Activity
	at    time.Time
	signs int64
}

// suspender decides when a task that waits gives up its VM.
type suspender struct {
	*command
	// quiet is the sample since which the task has only waited.
	quiet sample
	// failed is the error of the last try, and failures counts those.
	failed   error
	failures int
}

// watchWaits keeps the status in step with the program's waits. Once the task should leave,
// it sends the sample since which that has only waited, and reads from refused why it could not.
func (c *command) watchWaits(running context.Context, due chan<- sample, refused <-chan error) {
	s, status := &suspender{command: c}, &waitStatus{Attempt: c.Attempt}
	for {
		if waits, _, _ := c.requests.pendingWaits(); waits == nil && status.waits == nil {
			select {
			case <-running.Done():
			case <-c.requests.began:
			}
			_ = s.look(running) // it begins the quiet time
		}
		select {
		case <-running.Done():
			return
		case <-c.Lease.After(running, lookEvery):
		}
		kept := s.look(running)
		waits, _, _ := c.requests.pendingWaits()
		if status.update(running, waits, cmp.Or(s.failed, kept)); kept != nil || !s.isDue(waits) {
			continue
		}
		select {
		case <-running.Done():
			return
		case due <- s.quiet:
		}
		select {
		case <-running.Done():
			return
		case err := <-refused:
			s.noteRefusal(running, err)
		}
	}
}

// look says why the task must keep its VM, if it must.
func (s *suspender) look(ctx context.Context) error {
	if err := s.cannotLeave(); err != nil {
		return err
	}
	now, waits, err := s.quietSince(ctx, s.quiet)
	if err == nil && waits != nil && !now.Busy {
		return nil
	}
	s.quiet = now
	return errAtWork
}

func (s *suspender) isDue(waits []ledger.Wait) bool {
	const maxDoublings = 16
	delay := suspendAfter << min(s.Claim.Attempt()/attemptsPerDoubling+s.failures, maxDoublings)
	endsSoon := func(w ledger.Wait) bool { return !w.Until.IsZero() && time.Until(w.Until) < minSuspension }
	return time.Since(s.quiet.at) >= delay && !slices.ContainsFunc(waits, endsSoon)
}

func (s *suspender) noteRefusal(running context.Context, err error) {
	s.quiet = sample{}
	if _, lost := errors.AsType[*vm.LostError](err); lost || running.Err() != nil || errors.Is(err, errAtWork) || errors.Is(err, vm.ErrIdle) {
		return
	}
	if s.failures++; s.failures == 1 {
		s.Reports.Warn("it keeps its VM while it waits: " + err.Error())
	}
	s.failed = err
}

// quietSince takes a sample. It returns the task's waits too, if it has done nothing else since an earlier one.
func (c *command) quietSince(ctx context.Context, before sample) (now sample, _ []ledger.Wait, err error) {
	ctx, done := c.Within(ctx, attempt.AnswerTimeout, "the guest did not answer")
	defer done()
	if now.Activity, err = c.VM.Activity(ctx); err != nil {
		return sample{}, nil, attempt.CauseOr(ctx, err)
	}
	now.at, now.signs = time.Now(), c.stall.signs.Load()
	waits, version, only := c.requests.pendingWaits()
	sameWaits := only && version == now.Version && version == before.Version && len(waits) == now.Callers
	worked := now.signs != before.signs || now.LastPID != before.LastPID || now.CPU-before.CPU > max(now.at.Sub(before.at), suspendAfter)/idleShare
	if !sameWaits || worked || c.VM.AwaitsReply(before.at) {
		return now, nil, nil
	}
	return now, waits, nil
}

// suspend gives up the VM of a task that has only waited since a sample. It reads the waits
// once more with the programs frozen, so those that are recorded are those in the snapshot.
func (c *command) suspend(ctx, running context.Context, quiet sample) (*attempt.Stop, error) {
	if err := c.Host.Backend.Ledger.MaySuspend(running); err != nil {
		return nil, err
	}
	var waits []ledger.Wait
	confirm := func(ctx context.Context) (err error) {
		if _, waits, err = c.quietSince(ctx, quiet); err == nil && waits == nil {
			return errAtWork
		}
		return err
	}
	defer c.stall.suspend()()
	if err := c.Snapshots.LeaveToWait(ctx, running, confirm, c.prepareCommit); err != nil {
		return nil, fmt.Errorf("take a snapshot: %w", err)
	}
	c.waits = waits
	return &attempt.Stop{Outcome: schemas.OutcomeSuspended, Message: ledger.DescribeWaits(waits)}, nil
}
